//! Tests of workspaces and the allocator. Each runs in its own process, since a device's statistics count all threads.

use lockstride::{Backend, DType, Device, ErrorKind, Generator, SparseTensor, Tensor, Workspace, copies, nn, profile};

use crate::{Outcome, common::Random, errors::refused, transfers::views};

crate::tests![
    a_workspace_lends_one_tensor_at_a_time,
    changing_shapes_allocate_nothing_once_warm,
    memory_is_flat_over_many_small_ops,
    statistics_and_limits,
    the_cache_stays_in_proportion,
    transfers_move_no_more_than_they_must,
    sparse_work_stays_on_the_device,
    a_recording_keeps_its_memory_and_a_replay_takes_none,
    a_split_expression_keeps_few_small_temporaries,
    releasing_the_cache_unloads_the_kernels_that_no_recording_holds,
    an_empty_tensor_takes_no_memory_however_long,
    products_keep_no_terms_scores_or_widened_factors,
];

fn a_workspace_lends_one_tensor_at_a_time(device: &Device) -> Outcome {
    let mut workspace = Workspace::new([4, 5], DType::I32, device)?;
    refused(
        workspace.take([3, 7]),
        ErrorKind::Limit,
        "Workspace::take",
        "needs 21 elements, and the workspace's capacity is 20",
    );
    let x = workspace.take([2, 3])?;
    assert!(x.is_contiguous() && x.to_vec::<i32>()? == [0; 6]);
    x.fill_(7)?;
    let (view, lazy, queued) = (x.select(0, 1)?, &x + 1, x.mul(2)?);
    for holder in [Box::new(x), Box::new(view), Box::new(lazy)] as [Box<dyn Send>; 3] {
        refused(workspace.take(1), ErrorKind::InUse, "Workspace::take", "still alive");
        drop(holder);
    }
    let next = workspace.take([2, 2, 2])?;
    next.add_(1)?;
    assert_eq!((queued.to_vec::<i32>()?, next.to_vec::<i32>()?), (vec![14; 6], vec![8, 8, 8, 8, 8, 8, 1, 1]));
    Ok(())
}

fn changing_shapes_allocate_nothing_once_warm(device: &Device) -> Outcome {
    device.set_cache_limit(None);
    let (mut workspace, mut random) = (Workspace::new([12; 3], DType::F32, device)?, Random(1));
    let mut step = |shape: [usize; 3]| -> Outcome {
        let x = workspace.take(shape)?;
        x.fill_(0.5)?;
        // With temporaries of its own, which the cache serves.
        let total = x.add(Tensor::from_slice(&vec![1.5f32; shape[2]], shape[2], device)?)?.sum((), false)?;
        assert_eq!(total.item::<f32>()?, 2.0 * x.numel() as f32);
        Ok(())
    };
    step([12; 3])?;
    let warm = device.memory_stats();
    (0..1000).try_for_each(|_| step([(); 3].map(|()| 1 + random.below(12))))?;
    let after = device.memory_stats();
    assert_eq!(
        (after.device_allocations, after.reserved, after.peak),
        (warm.device_allocations, warm.reserved, warm.peak)
    );
    Ok(())
}

/// One of the sizes that Linux gives for this process.
pub fn status_bytes(name: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(name))?.trim_end_matches("kB");
    Some(kibibytes.trim().parse::<usize>().ok()? << 10)
}

/// Nothing reads or waits, so only a bounded queue keeps the host's memory flat.
fn memory_is_flat_over_many_small_ops(device: &Device) -> Outcome {
    device.set_cache_limit(None);
    let mut x = Tensor::zeros(1, DType::I32, device)?;
    let mut run = |ops| {
        (0..ops)
            .try_for_each(|_| x.add(1).map(|next| x = next))
            .map(|()| (device.memory_stats(), status_bytes("VmRSS:")))
    };
    let ((warm, resident), (after, resident_after)) = (run(10_000)?, run(90_000)?);
    assert_eq!(after, warm);
    assert!(resident_after <= resident.map(|bytes| bytes + (8 << 20)), "{resident:?} grew to {resident_after:?}");
    assert_eq!(x.item::<i32>()?, 100_000);
    Ok(())
}

fn bytes(len: usize, device: &Device) -> lockstride::Result<Tensor> {
    Tensor::from_slice(&vec![1u8; len], len, device)
}

fn statistics_and_limits(device: &Device) -> Outcome {
    device.set_cache_limit(None);
    let stats = || {
        let stats = device.memory_stats();
        (stats.live, stats.peak, stats.cached, stats.reserved, stats.device_allocations)
    };
    let (kept, dropped) = (bytes(1000, device)?, bytes(8192, device)?);
    let view = dropped.select(0, 0)?;
    drop(dropped);
    assert_eq!(stats(), (9192, 9192, 0, 9216, 2), "a view keeps its storage");
    drop(view);
    device.reset_peak_memory();
    assert_eq!(stats(), (1000, 1000, 8192, 9216, 2));

    device.set_memory_limit(Some(11_025));
    assert_eq!((device.memory_limit(), device.cache_limit()), (Some(11_025), None));
    let large = bytes(10_001, device)?;
    assert_eq!(stats(), (11_001, 11_001, 0, 11_025, 3), "the cache yields, and the block is exact");
    refused(bytes(1, device), ErrorKind::OutOfMemory, "from_slice", "memory limit of 11025 bytes");
    drop(large);
    device.set_memory_limit(None);
    device.set_cache_limit(Some(10_000));
    assert_eq!(stats(), (1000, 11_001, 0, 1024, 3));

    drop(bytes(4096, device)?);
    assert_eq!(stats().2, 4096);
    device.release_cache()?;
    assert_eq!((stats(), kept.to_vec::<u8>()?), ((1000, 11_001, 0, 1024, 4), vec![1; 1000]));
    Ok(())
}

fn the_cache_stays_in_proportion(device: &Device) -> Outcome {
    device.set_cache_limit(None);
    (1..=400).try_for_each(|step| bytes(step * 1000, device).map(drop))?;
    assert!(device.memory_stats().reserved < 500_000, "a growing tensor left {:?}", device.memory_stats());

    // Results that are kept must not each pin the block of a large temporary.
    let keep = |_| bytes(300_000, device).map(drop).and_then(|()| bytes(4, device));
    let kept = (0..100).map(keep).collect::<Result<Vec<_>, _>>()?;
    assert!(device.memory_stats().reserved < 1 << 20 && kept.len() == 100, "{:?}", device.memory_stats());

    // Each round's blocks are too small for the next.
    if device.backend() == Backend::Cpu {
        for len in (0..12).map(|round| (16 << 20) / 3usize.pow(11 - round) * 2usize.pow(11 - round)) {
            (0..(32 << 20) / len).map(|_| bytes(len, device)).collect::<Result<Vec<_>, _>>()?;
        }
        assert!(device.memory_stats().reserved < 6 * device.memory_stats().peak, "{:?}", device.memory_stats());
    }
    Ok(())
}

fn transfers_move_no_more_than_they_must(device: &Device) -> Outcome {
    let cpu = Device::new(Backend::Cpu)?;
    let flat = |device| Tensor::rand(96, DType::F64, &mut Generator::new(1), device);
    let moved = |transfer: &dyn Fn() -> lockstride::Result<()>| {
        let before = device.memory_stats();
        transfer().unwrap();
        let after = device.memory_stats();
        [after.uploaded - before.uploaded, after.downloaded - before.downloaded].map(|bytes| bytes / 8)
    };
    let distinct = [96, 96, 96, 48, 8, 7, 3, 20, 1, 0, 8, 40];
    for ((view, on_cpu), elements) in views(&flat(device)?)?.iter().zip(views(&flat(&cpu)?)?).zip(distinct) {
        assert_eq!(moved(&|| view.to_vec::<f64>().map(drop)), [0, elements], "{view:?}");
        if device != &cpu {
            assert_eq!(moved(&|| view.to_device(&cpu).map(drop)), [0, elements], "{view:?}");
            let target = Tensor::zeros(view.shape(), DType::F64, device)?;
            assert_eq!(moved(&|| target.copy_(&on_cpu)), [elements, 0], "{view:?}");
        }
    }
    let large = Tensor::zeros([100, 100], DType::F64, device)?;
    let before = device.memory_stats().downloaded;
    assert!(large.to_string().contains("..."));
    assert_eq!(device.memory_stats().downloaded - before, 36 * 8, "printing reads only what it shows");
    Ok(())
}

fn sparse_work_stays_on_the_device(device: &Device) -> Outcome {
    device.set_cache_limit(None);
    let codes = Tensor::randint(0, 2, [3, 601], DType::I32, &mut Generator::new(1), device)?;
    let (x, sums) = (Tensor::ones(601, DType::F32, device)?, Tensor::zeros([3, 2], DType::F32, device)?);
    let groups = SparseTensor::one_hot(&codes.unique_all()?.inverse, 2, DType::F32)?.transpose(1, 2)?;
    groups.matmul_into(&x, &sums)?;
    let vast = SparseTensor::from_coo(&codes, &x, [1u64 << 62; 3])?;
    let built = device.memory_stats();
    assert!(built.uploaded == 0 && built.downloaded < 200, "only counts and verdicts travel: {built:?}");
    assert!(vast.nnz() == 8 && built.peak < 100 * codes.numel(), "{built:?}");

    // The same pattern with new values is neither sorted nor compressed again, either of which would wait.
    let doubled = groups.with_values(2)?;
    copies::forbid(|| doubled.matmul_into(&x, &sums))?;
    let warm = device.memory_stats();
    (0..10).try_for_each(|_| doubled.matmul_into(&x, &sums))?;
    let after = device.memory_stats();
    assert_eq!((after.downloaded, after.device_allocations), (built.downloaded, warm.device_allocations));
    assert_eq!(sums.sum(1, false)?.to_vec::<f32>()?, [1202.; 3]);
    Ok(())
}

fn a_recording_keeps_its_memory_and_a_replay_takes_none(device: &Device) -> Outcome {
    device.set_cache_limit(None);
    let (x, bytes) = (Tensor::ones(1024, DType::I32, device)?, 4096);
    let mut recording = device.capture(|| (0..100).try_fold(x.alias(), |sum, _| sum.add(&x)))?;
    drop(x);
    device.reset_peak_memory();
    let held = device.memory_stats();
    assert_eq!((held.live, held.cached), (3 * bytes, 0), "the input, and two temporaries that take turns");
    recording.replay()?;
    assert_eq!(device.memory_stats(), held);

    // If any of its memory had gone to the cache, these would now lie in it.
    let others = [(); 3].map(|()| Tensor::full(1024, 7, device).unwrap());
    assert_eq!(recording.replay()?.to_vec::<i32>()?, [101; 1024]);
    assert!(others.iter().all(|other| other.to_vec::<i32>().unwrap() == [7; 1024]));
    drop(others);
    let _result = recording.into_outputs();
    assert_eq!(device.memory_stats().live, bytes);
    Ok(())
}

fn a_split_expression_keeps_few_small_temporaries(device: &Device) -> Outcome {
    let column = Tensor::arange(64, DType::I32, device)?.unsqueeze(1)?.expand([64, 32])?;
    let counted = (0..300).fold(column.expr(), |sum, _| sum + 1);
    device.reset_peak_memory();
    assert_eq!(counted.amax((), false)?.item::<i32>()?, 363);
    // The column, two temporaries of its size, and the reduction's results.
    assert!(device.memory_stats().peak <= 3 * 256 + 12, "{:?}", device.memory_stats());
    Ok(())
}

fn releasing_the_cache_unloads_the_kernels_that_no_recording_holds(device: &Device) -> Outcome {
    let x = Tensor::zeros(4, DType::I32, device)?;
    let mut recording = device.capture(|| x.add_(1))?;
    let compiles = || -> lockstride::Result<_> {
        let ((), profile) = profile::record(|| x.mul_(2))?;
        Ok(profile.entries().iter().any(|entry| entry.kind == profile::Kind::Compile))
    };
    let (first, second) = (compiles()?, compiles()?);
    device.release_cache()?;
    assert_eq!((first, second, compiles()?), (device.backend() != Backend::Cpu, false, first));
    device.release_cache()?;
    recording.replay()?;
    assert_eq!(x.to_vec::<i32>()?, [9; 4]);
    Ok(())
}

fn an_empty_tensor_takes_no_memory_however_long(device: &Device) -> Outcome {
    device.set_memory_limit(Some(1 << 20));
    for (shape, long) in [([300_000_000, 0], 0), ([0, 300_000_000], 1)] {
        let (x, none) = (Tensor::zeros(shape, DType::F32, device)?, Tensor::zeros(0, DType::I64, device)?);
        let mut results =
            vec![x.triu(0), x.tril(1), x.flip([0, 1]), x.repeat([2, 1]), x.nonzero(), Tensor::cat(&[&x, &x], 0)];
        results.extend([
            x.to_sparse().and_then(|sparse| sparse.to_dense()),
            x.var(long, 1, true),
            x.norm(2, long, true),
            x.argmax(long, true),
        ]);
        for dim in 0..2 {
            results.extend([x.cumsum(dim), x.argsort(dim, false), x.softmax(dim), x.repeat_interleave(2, dim)]);
            results.extend([x.gather(dim, &x.to_dtype(DType::I64)?), x.index_select(dim, &none)]);
        }
        for result in results {
            assert_eq!(result?.numel(), 0);
        }
    }
    Ok(())
}

fn products_keep_no_terms_scores_or_widened_factors(device: &Device) -> Outcome {
    let rise = |work: &dyn Fn() -> Outcome| {
        device.reset_peak_memory();
        let before = device.memory_stats().peak;
        work().map(|()| device.memory_stats().peak - before)
    };
    let weight = Tensor::ones([512, 256], DType::F16, device)?;
    let x = Tensor::ones([2, 256], DType::F32, device)?;
    assert!(rise(&|| Ok(nn::linear(&x, &weight, None).map(drop)?))? < 64 << 10);
    // The rest would take the simulator and the software drivers minutes.
    if device.backend() == Backend::Cpu {
        let full = Tensor::ones([400, 400], DType::F32, device)?.to_sparse()?;
        assert!(
            rise(&|| Ok(full.sparse_matmul(&full).map(drop)?))? < 400 * 400 * 64,
            "it has 400 terms for each entry"
        );
        let batch = Tensor::ones([1, 400, 1], DType::F32, device)?.to_sparse()?;
        let none = Tensor::zeros([1, 400, 1], DType::F32, device)?.to_sparse()?;
        let batch = SparseTensor::stack(&[vec![batch], vec![none; 99]].concat(), 0)?;
        assert!(
            rise(&|| Ok(full.sparse_matmul(&batch).map(drop)?))? < 400 * 400 * 64,
            "the left factor is not repeated"
        );
        let x = Tensor::ones([4096, 4], DType::F32, device)?;
        let attend = || Ok(nn::scaled_dot_product_attention(&x, &x, &x, nn::AttentionOptions::new()).map(drop)?);
        assert!(rise(&attend)? < 4096 * 4096 * 4 / 8);
    }
    Ok(())
}
