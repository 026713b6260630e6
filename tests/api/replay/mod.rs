//! Tests each way in which a replay could differ from running its closure again. Each must give the same bits, or an
//! error.

pub mod fusion;
pub mod jobs;

use std::{cell::RefCell, fmt::Debug, panic, thread};

use lockstride::{
    Backend, DType, Device, ErrorKind as Kind, Generator, Result, Scalar, SparseTensor, Tensor, Workspace, copies,
    kernel::Kernel,
    profile::{self, Kind as Spent},
};

use crate::{Outcome, deferred::shifting, errors::refused, support::vector};

crate::tests![
    an_output_that_would_be_overwritten,
    a_read_or_an_upload,
    one_tensor_given_twice,
    nesting,
    another_device,
    ops_of_another_thread,
    numbers_that_change,
    random_numbers,
    wrong_indices,
    sparse_values_that_change,
    a_kernel_of_ones_own,
    copies_and_profiles,
    a_panic_or_an_endless_loop,
];

pub const ON_THE_CPU: &[crate::Test] =
    &[("api::replay::a_failed_replay_leaves_patterns_whole", a_failed_replay_leaves_patterns_whole)];

#[track_caller]
fn uncapturable<T: Debug>(device: &Device, op: &str, mentions: &str, body: impl Fn() -> Result<T>) {
    refused(device.capture(&body), Kind::Capture, op, mentions);
    // A closure that ignores the error would go on with other values than an eager run has.
    refused(device.capture(|| Ok(body().is_ok())), Kind::Capture, op, mentions);
}

fn an_output_that_would_be_overwritten(device: &Device) -> Outcome {
    let x = vector(&[1, 2], device)?;
    let mut recording = device.capture(|| Ok((x.mul(10)?, x.alias(), x.narrow(0, 0, 0)?.neg()?)))?;
    let (kept, _input) = (recording.outputs().0.copy()?, recording.outputs().1.alias());
    x.add_(1)?;
    for holder in
        [Box::new(recording.outputs().0.select(0, 1)?), Box::new(&recording.outputs().0 + 1)] as [Box<dyn Send>; 2]
    {
        refused(recording.replay(), Kind::InUse, "replay", "a view of an output is still alive");
        drop(holder);
    }
    assert_eq!(recording.outputs().0.to_vec::<i32>()?, [10, 20]);
    assert_eq!((recording.replay()?.0.to_vec::<i32>()?, kept.to_vec::<i32>()?), (vec![20, 30], vec![10, 20]));

    // Another recording may read an output, and sees each new value.
    let mut next = device.capture(|| recording.outputs().0.neg())?;
    x.add_(1)?;
    recording.replay()?;
    drop((recording, x));
    assert_eq!(next.replay()?.to_vec::<i32>()?, [-30, -40]);

    let mut workspace = Workspace::new(2, DType::I32, device)?;
    let taken = workspace.take(2)?;
    let filling = device.capture(|| taken.fill_(1))?;
    drop(taken);
    refused(workspace.take(2), Kind::InUse, "Workspace::take", "a recording");
    drop(filling);
    assert_eq!(workspace.take(2)?.to_vec::<i32>()?, [1, 1]);
    Ok(())
}

fn a_read_or_an_upload(device: &Device) -> Outcome {
    let x = vector(&[1f32, 0., 2.], device)?;
    uncapturable(device, "item", "waits for the device", || x.sum((), false)?.item::<f32>());
    uncapturable(device, "digest", "waits for the device", || x.digest());
    uncapturable(device, "nonzero", "waits for the device", || x.nonzero());
    uncapturable(device, "unique", "waits for the device", || x.unique());
    uncapturable(device, "to_sparse", "waits for the device", || x.to_sparse());
    uncapturable(device, "synchronize", "waits for the device", || device.synchronize());
    uncapturable(device, "ticket", "waits for the device", || device.ticket());
    uncapturable(device, "from_slice", "uploads data", || vector(&[1], device));
    uncapturable(device, "copy_from_slice", "uploads data", || x.copy_from_slice(&[7f32; 3]));
    assert_eq!(device.capture(|| Ok(x.to_string())).unwrap_err().kind(), Kind::Capture);
    assert_eq!(x.to_vec::<f32>()?, [1., 0., 2.]);

    // The CPU's eager sort reads its keys' range, and a fill of a tangled view uploads a mask. Neither may stop a
    // capture.
    let (keys, gaps) = (Tensor::arange(50, DType::I32, device)?, Tensor::zeros(12, DType::I32, device)?);
    let mut sorting = device.capture(|| gaps.as_strided([3, 3], [2, 3], 0)?.fill_(1).and(keys.argsort(0, false)))?;
    keys.mul_(-70_000)?;
    gaps.fill_(0)?;
    assert_eq!(sorting.replay()?.to_vec::<i64>()?, Vec::from_iter((0..50).rev()));
    assert_eq!(gaps.to_vec::<i32>()?, [1, 0, 1, 1, 1, 1, 1, 1, 1, 0, 1, 0]);
    Ok(())
}

fn one_tensor_given_twice(device: &Device) -> Outcome {
    let step = |a: &Tensor, b: &Tensor| {
        a.add_(b.t()?)?;
        a.matmul_into(b, a)?;
        (a * b - a).eval()
    };
    let [recorded, eager] = [(); 2].map(|()| Tensor::arange(9, DType::I64, device)?.view([3, 3]));
    let (recorded, eager) = (recorded?, eager?);
    let mut recording = device.capture(|| step(&recorded, &recorded))?;
    assert_eq!(recording.outputs().digest()?, step(&eager, &eager)?.digest()?);
    for _ in 0..3 {
        assert_eq!(recording.replay()?.digest()?, step(&eager, &eager)?.digest()?);
    }
    assert_eq!(recorded.digest()?, eager.digest()?);
    Ok(())
}

fn nesting(device: &Device) -> Outcome {
    let x = vector(&[0], device)?;
    uncapturable(device, "capture", "do not nest", || device.capture(|| x.add_(1)));
    let inner = RefCell::new(device.capture(|| x.add_(1))?);
    uncapturable(device, "replay", "part of another recording", || inner.borrow_mut().replay().map(drop));
    assert_eq!(x.to_vec::<i32>()?, [1]);
    device.capture(|| Ok(()))?.replay()?;
    Ok(())
}

fn another_device(device: &Device) -> Outcome {
    let others = Backend::ALL.iter().filter_map(|&backend| Device::new(backend).ok());
    for other in others.filter(|other| other != device) {
        let (own, foreign) = (vector(&[1], device)?, vector(&[1], &other)?);
        uncapturable(device, "add_", "records one device", || foreign.add_(1));
        uncapturable(device, "to_device", "waits for the device", || own.to_device(&other));
        uncapturable(device, "to_device", "waits for the device", || foreign.to_device(device));
        assert_eq!(foreign.to_vec::<i32>()?, [1]);
    }
    Ok(())
}

fn ops_of_another_thread(device: &Device) -> Outcome {
    fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    let (x, unrelated) = (vector(&[1], device)?, vector(&[0], device)?);
    // It makes an input, or changes one before, between or after the recorded uses.
    uncapturable(device, "neg", "another thread wrote", || elsewhere(|| x.mul(2))?.neg());
    uncapturable(device, "neg", "another thread wrote", || elsewhere(|| x.add_(1)).and(x.neg()));
    uncapturable(device, "abs", "another thread wrote", || x.neg().and(elsewhere(|| x.add_(1))).and(x.abs()));
    uncapturable(device, "capture", "another thread wrote", || x.neg().and(elsewhere(|| x.copy_from_slice(&[1]))));
    // It uses a result, by an op or by a read.
    refused(device.capture(|| x.neg().and_then(|y| elsewhere(|| y.abs()))), Kind::Capture, "abs", "on another thread");
    refused(
        device.capture(|| x.neg().and_then(|y| elsewhere(|| y.item::<i32>()))),
        Kind::Capture,
        "item",
        "on another thread",
    );

    let counter = vector(&[0], device)?;
    refused(
        device.capture(|| counter.add_(1).and(elsewhere(|| counter.abs()))),
        Kind::Capture,
        "abs",
        "on another thread",
    );

    // Its own work is neither recorded nor disturbed, even if it reads the same input.
    let mut recording = device.capture(|| {
        let y = x.mul(5)?;
        elsewhere(|| unrelated.add_(&x).and_then(|()| unrelated.item::<i32>()))?;
        y.add(&x)
    })?;
    x.add_(1)?;
    assert_eq!(elsewhere(|| recording.replay()?.item::<i32>())?, 12);
    assert_eq!(unrelated.item::<i32>()?, 1);

    // A replay is atomic, so no other thread sees the value between its two ops.
    let mut there_and_back = device.capture(|| x.add_(7).and(x.sub_(7)))?;
    thread::scope(|scope| {
        let replays = scope.spawn(|| (0..50).try_for_each(|_| there_and_back.replay().map(drop)));
        (0..50).for_each(|_| assert_eq!(x.item::<i32>().unwrap(), 2));
        Ok(replays.join().unwrap()?)
    })
}

fn numbers_that_change(device: &Device) -> Outcome {
    let (floats, bytes, number) = (vector(&[1f32, 3.], device)?, vector(&[0u8], device)?, Scalar::new(2));
    let step = || {
        let long = (0..40).fold(floats.expr(), |sum, at| sum * &number + at);
        Ok([long.sum((), false)?, (&number - &floats).to_dtype(DType::F16).eval()?, bytes.add(&number)?])
    };
    let mut recording = device.capture(step)?;
    for value in [0, 1, 1, 3] {
        number.set(value)?;
        let want = step()?.map(|result| result.digest().unwrap());
        assert_eq!(recording.replay()?.each_ref().map(|result| result.digest().unwrap()), want);
    }
    number.set(0.5)?;
    refused(recording.replay(), Kind::DType, "replay", "u8 cannot hold 0.5");
    assert_eq!(recording.outputs()[2].to_vec::<u8>()?, [3]);
    number.set(1)?;
    assert_eq!(recording.replay()?[0].digest()?, step()?[0].digest()?);
    uncapturable(device, "Scalar::set", "would not set", || number.set(9));

    // Queued replays each keep the number that they were given.
    let (total, count) = (vector(&[0i64], device)?, Scalar::new(0));
    let mut adding = device.capture(|| total.assign(&total * 10 + &count))?;
    (1..=5).try_for_each(|digit| count.set(digit).and_then(|()| adding.replay().map(drop)))?;
    assert_eq!(total.item::<i64>()?, 12_345);
    Ok(())
}

fn random_numbers(device: &Device) -> Outcome {
    let step = |generator: &mut Generator| {
        let noise = Tensor::rand(40, DType::F32, generator, device)?;
        assert!(Tensor::rand(1, DType::I32, generator, device).is_err(), "a failed call is no draw");
        (noise + Tensor::randperm(40, DType::I32, generator, device)?.to_dtype(DType::F32)?).eval()
    };
    let (mut own, mut eager) = (Generator::resume(3, u64::MAX), Generator::resume(3, u64::MAX));
    let mut recording = device.capture_with(&mut own, step)?;
    assert_eq!(recording.outputs().digest()?, step(&mut eager)?.digest()?);
    for round in 0..3 {
        assert_eq!(recording.replay_with(&mut own)?.digest()?, step(&mut eager)?.digest()?);
        assert_eq!(own, eager);
        (own, eager) = (Generator::new(round), Generator::new(round));
    }
    refused(recording.replay(), Kind::Argument, "replay", "`replay_with`");

    let shared = RefCell::new(Generator::new(1));
    uncapturable(device, "rand", "`capture_with`", || step(&mut shared.borrow_mut()));
    refused(device.capture_with(&mut own, |given| step(&mut given.clone())), Kind::Capture, "rand", "`capture_with`");
    let reseeded = device.capture_with(&mut own, |given| Ok(std::mem::replace(given, Generator::new(99))));
    refused(reseeded, Kind::Capture, "capture", "could not advance");
    Ok(())
}

fn wrong_indices(device: &Device) -> Outcome {
    let (table, index) = (vector(&[1f32, 2., 3.], device)?, vector(&[2], device)?);
    let mut recording = device.capture(|| table.index_add_(0, &index, &table.index_select(0, &index)?))?;
    assert_eq!(table.to_vec::<f32>()?, [1., 2., 6.]);
    for value in [3, 0] {
        index.fill_(value)?;
        recording.replay()?;
    }
    drop(recording);
    refused(table.to_vec::<f32>(), Kind::Index, "to_vec", "index 3 is outside dimension 0 of shape [3]");
    assert_eq!(table.to_vec::<f32>()?, [2., 2., 6.]);
    Ok(())
}

fn sparse_values_that_change(device: &Device) -> Outcome {
    let pattern = Tensor::ones([3, 300], DType::F32, device)?.triu(1)?.to_sparse()?;
    let (values, x) = (Tensor::arange(pattern.nnz(), DType::F32, device)?, Tensor::ones(3, DType::F32, device)?);
    let product = |matrix: &SparseTensor| matrix.transpose(0, 1)?.matmul(&x);
    // The first products of this pattern come inside the capture, and one of them must wait to cut its long rows.
    let step = || {
        let matrix = pattern.with_values(&values)?;
        Ok((matrix.matmul(&product(&matrix)?)?, matrix))
    };
    let mut making = device.capture(step)?;
    let mut using = device.capture(|| product(&making.outputs().1))?;
    for _ in 0..2 {
        values.mul_(-0.3)?;
        let (want, (found, matrix)) = (step()?, making.replay()?);
        assert_eq!(found.digest()?, want.0.digest()?);
        assert_eq!(using.replay()?.digest()?, product(&want.1)?.digest()?);
        assert_eq!(product(matrix)?.digest()?, product(&want.1)?.digest()?);
    }
    let _held = making.outputs().1.transpose(0, 1)?;
    refused(making.replay(), Kind::InUse, "replay", "a view of an output");
    Ok(())
}

fn a_kernel_of_ones_own(device: &Device) -> Outcome {
    let (x, y, shift) = (vector(&[1f32, 2., 3.], device)?, Tensor::zeros(2, DType::F32, device)?, Scalar::new(0));
    let mut recording = device.capture(|| shifting()?.launch(2, &[&shift, &x, &y]))?;
    shift.set(2)?;
    recording.replay()?;
    refused(device.synchronize(), Kind::Index, "synchronize", "index 3 is out of range");
    shift.set(1)?;
    recording.replay()?;
    assert_eq!(y.to_vec::<f32>()?, [2., 3.]);
    Ok(())
}

fn copies_and_profiles(device: &Device) -> Outcome {
    let (x, by) = (Tensor::arange(6, DType::F32, device)?.view([2, 3])?, Scalar::new(1));
    let (recording, captured) = copies::record(|| device.capture(|| x.t()?.reshape(-1)?.mul(&by)));
    let mut recording = recording?;
    let ((), replayed) = copies::record(|| (0..3).for_each(|_| drop(recording.replay())));
    assert_eq!((captured.bytes(), replayed.bytes(), replayed.records()[0].op), (24, 72, "reshape"));
    refused(copies::forbid(|| recording.replay()), Kind::Copy, "replay", "strides cannot express");

    by.set(2)?;
    let ((), profile) = profile::record(|| recording.replay().map(drop))?;
    let kernels = profile.entries().iter().filter(|entry| entry.kind == Spent::Kernel && entry.op == "replay");
    assert_eq!(kernels.map(|entry| entry.count).sum::<u64>(), 2, "{profile}");
    assert_eq!(recording.replay()?.to_vec::<f32>()?, [0., 6., 2., 8., 4., 10.]);
    Ok(())
}

fn a_panic_or_an_endless_loop(device: &Device) -> Outcome {
    let x = vector(&[0], device)?;
    let failing = || device.capture(|| x.add_(1).map(|()| panic::resume_unwind(Box::new(())))).map(drop);
    assert!(panic::catch_unwind(panic::AssertUnwindSafe(failing)).is_err());
    assert_eq!(x.item::<i32>()?, 1);
    if device.backend() == Backend::Cpu {
        refused(
            device.capture(|| std::iter::repeat(1).try_for_each(|one| x.add_(one))),
            Kind::Limit,
            "add_",
            "100000 launches",
        );
    }
    Ok(())
}

/// A replay that stops early leaves temporaries in recycled memory, where a kernel must never look for coordinates.
fn a_failed_replay_leaves_patterns_whole(device: &Device) -> Outcome {
    let builder = Kernel::builder("fails").output("flag", DType::I32, 1);
    let kernel = builder
        .cpu(|work| if work.output::<i32, 1>("flag")?.get([0]) == 0 { Ok(()) } else { Err("raised".into()) })
        .build()?;
    let (flag, a) = (vector(&[0], device)?, vector(&[0f32, 1., 2., 3.], device)?.view([2, 2])?.to_sparse()?);
    let mut recording = device.capture(|| {
        drop([Tensor::full(3, 1 << 30, device)?, Tensor::full(3, 1 << 30, device)?]);
        kernel.launch(1, &[&flag])?;
        Ok([a.transpose(0, 1)?.coalesce()?, SparseTensor::block_diag(&[&a])?])
    })?;
    flag.fill_(1)?;
    refused(recording.replay(), Kind::Body, "replay", "raised");
    for sparse in recording.outputs() {
        assert_eq!(sparse.indices()?.to_vec::<i64>()?, [0, 1, 1, 1, 0, 1]);
    }
    Ok(())
}
