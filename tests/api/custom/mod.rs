//! Tests of custom kernels.

mod mistakes;
mod values;

use lockstride::{
    Backend, DType, Device, ErrorKind, Generator, Result, Tensor, conformance, copies,
    kernel::{Builder, Kernel, OutOfRange},
    profile::{self, Kind},
};

use self::{mistakes::*, values::*};
use crate::{Outcome, support::vector, tests};

tests![
    right_on_every_layout,
    ignoring_strides_is_caught,
    a_missing_body_is_named_and_skipped,
    new_sizes_compile_nothing,
    threads_have_their_indices,
    workgroups_share_memory,
    overlap_is_copied_or_refused,
    a_long_loop_is_right_or_refused,
    every_dtype_moves_exactly,
    many_threads_raise_one_flag,
    helpers_have_the_bits_of_ops,
    indices_out_of_range,
    compile_errors_name_the_line,
    no_name_of_ours_is_in_the_way,
];

pub const ON_THE_CPU: &[crate::Test] = &[
    ("api::custom::bad_descriptions_and_arguments", bad_descriptions_and_arguments),
    ("api::custom::a_cpu_body_that_fails", a_cpu_body_that_fails),
    ("api::custom::a_cpu_body_may_use_rayon", a_cpu_body_may_use_rayon),
];

fn with_bodies(builder: Builder, wgsl: &str, cuda: &str) -> Result<Kernel> {
    // SAFETY: these tests' bodies use the accessors, and no two threads write one element.
    unsafe { builder.wgsl(wgsl).cuda(cuda) }.build()
}

/// Inner products along the first axis. It finds an element of `x` by `get`, or else as if `x` were packed.
fn inner_products(uses_strides: bool) -> Result<Kernel> {
    inner_products_with(uses_strides, OutOfRange::Error)
}

fn inner_products_with(uses_strides: bool, policy: OutOfRange) -> Result<Kernel> {
    let builder =
        Kernel::builder("dots").input("x", DType::F32, 3).input("v", DType::F32, 1).output("out", DType::F32, 2);
    let builder = builder.out_of_range(policy).cpu(move |work| {
        let (x, v, out) = (work.input::<f32, 3>("x")?, work.input::<f32, 1>("v")?, work.output::<f32, 2>("out")?);
        for [j, k, _] in work.ids() {
            let packed = |i| x.at(((i * x.size(1) + j) * x.size(2) + k) as isize);
            let term = |i| v.get([i]) * if uses_strides { x.get([i, j, k]) } else { packed(i) };
            out.set([j, k], (0..x.size(0)).fold(0.0, |sum, i| sum + term(i)));
        }
        Ok(())
    });
    let [wgsl, cuda] = match uses_strides {
        true => ["x_get(i, id.x, id.y)", "x.get(i, id.x, id.y)"],
        false => {
            ["x_at(i32((i * x_size(1) + id.x) * x_size(2) + id.y))", "x.at((i * x.size(1) + id.x) * x.size(2) + id.y)"]
        }
    };
    with_bodies(
        builder,
        &format!(
            "var sum = 0.0; for (var i = 0u; i < x_size(0); i++) {{ sum = exact_add_f32(sum, exact_mul_f32({wgsl}, v_get(i))); }} out_set(id.x, id.y, sum);"
        ),
        &format!(
            "float sum = 0; for (unsigned i = 0; i < x.size(0); i++) sum += {cuda} * v.get(i); out.set(id.x, id.y, sum);"
        ),
    )
}

fn checked(kernel: &Kernel, device: &Device) -> Result<conformance::Findings> {
    let random = &mut Generator::new(3);
    let [x, v, out] = [&[5, 4, 3][..], &[5], &[4, 3]].map(|shape| Tensor::rand(shape, DType::F32, random, device));
    conformance::check_on(std::slice::from_ref(device), &[&x?, &v?, &out?], |all| {
        kernel.launch([4, 3], &[&all[0], &all[1], &all[2]])
    })
}

fn right_on_every_layout(device: &Device) -> Outcome {
    let kernel = inner_products(true)?;
    let findings = checked(&kernel, device)?;
    assert!(findings.is_ok(), "{findings}");

    let x = Tensor::arange(12, DType::F32, device)?.view([3, 2, 2])?.transpose(0, 2)?;
    let out = Tensor::zeros([2, 3], DType::F32, device)?;
    kernel.launch([2, 3], &[&x, &vector(&[1f32, 100.], device)?, &out])?;
    assert_eq!(out.to_vec::<f32>()?, [100., 504., 908., 302., 706., 1110.]);
    Ok(())
}

fn ignoring_strides_is_caught(device: &Device) -> Outcome {
    let findings = checked(&inner_products(false)?, device)?;
    let is_caught = |layout: &str| findings.differences().iter().any(|difference| difference.layouts[0] == layout);
    assert!(is_caught("transposed") && !is_caught("contiguous") && !is_caught("contiguous+1"), "{findings}");
    Ok(())
}

fn a_missing_body_is_named_and_skipped(device: &Device) -> Outcome {
    let builder = || Kernel::builder("ones").output("y", DType::I32, 1);
    let cpu = builder().cpu(|work| Ok(work.output("y").map(|y| work.ids().for_each(|[i, ..]| y.set([i], 1)))?));
    // SAFETY: each thread writes its own element.
    let kernels = [cpu, builder().wgsl("y_set(id.x, 1);"), unsafe { builder().cuda("y.set(id.x, 1);") }];
    let (y, host) = (Tensor::zeros(3, DType::I32, device)?, Device::new(Backend::Cpu)?);
    for (kernel, &backend) in kernels.into_iter().zip(Backend::ALL) {
        let kernel = kernel.build()?;
        let check = |devices: &[Device]| conformance::check_on(devices, &[&y], |y| kernel.launch(3, &[&y[0]]));
        if backend == device.backend() {
            let findings = check(&[host.clone(), device.clone()])?;
            assert!(findings.is_ok() && findings.devices().contains(device), "{findings}");
            assert_eq!(findings.skipped().any(|why| why.contains("no body for the cpu")), backend != Backend::Cpu);
            continue;
        }
        // Even with nothing to do, so that an empty input cannot hide it.
        let error = kernel.launch(0, &[&y]).unwrap_err();
        assert!(error.to_string().contains(&format!("`ones`: it has no body for the {} backend", device.backend())));
        assert_eq!(
            [error.kind(), check(std::slice::from_ref(device)).unwrap_err().kind()],
            [ErrorKind::MissingBody; 2]
        );
    }
    Ok(())
}

fn new_sizes_compile_nothing(device: &Device) -> Outcome {
    let run = |side: usize| -> Result<()> {
        let x = Tensor::from_slice(&vec![1f32; side * side * 4], [side, 2 * side, 2], device)?.transpose(0, 1)?;
        let (v, out) = (x.select(1, 0)?.select(1, 1)?, Tensor::from_slice(&vec![0f32; 2 * side], [side, 2], device)?);
        // Built anew, too.
        inner_products(true)?.launch(out.shape(), &[&x, &v, &out])?;
        assert_eq!(out.to_vec::<f32>()?, vec![2.0 * side as f32; 2 * side]);
        Ok(())
    };
    run(1)?;
    let ((), profile) = profile::record(|| [2, 7, 33].into_iter().try_for_each(run))?;
    assert!(profile.entries().iter().all(|entry| entry.kind != Kind::Compile), "{profile}");
    Ok(())
}

fn threads_have_their_indices(device: &Device) -> Outcome {
    let builder = Kernel::builder("count").output("y", DType::I32, 3).cpu(|work| {
        let y = work.output::<i32, 3>("y")?;
        work.ids().for_each(|id @ [i, j, k]| y.set(id, y.get(id) + ((i * y.size(1) + j) * y.size(2) + k) as i32));
        Ok(())
    });
    let kernel = with_bodies(
        builder,
        "y_set(id.x, id.y, id.z, y_get(id.x, id.y, id.z) + i32((id.x * y_size(1) + id.y) * y_size(2) + id.z));",
        "y.set(id.x, id.y, id.z, y.get(id.x, id.y, id.z) + (id.x * y.size(1) + id.y) * y.size(2) + id.z);",
    )?;
    // The last passes the 65,535 workgroups of a wgpu grid. The simulator would take long, and CUDA's grid is larger.
    let shapes = [[1, 1, 1], [3, 0, 2], [257, 1, 1], [5, 7, 31], [257, 255, 257]];
    for shape in &shapes[..if device.backend() == Backend::Wgpu { 5 } else { 4 }] {
        let y = Tensor::zeros(shape, DType::I32, device)?;
        kernel.launch(shape, &[&y])?;
        assert!(y.to_vec::<i32>()?.into_iter().eq(0..y.numel() as i32), "{shape:?}");
    }
    Ok(())
}

/// Reverses each tile of 4 by 8, through shared memory.
fn workgroups_share_memory(device: &Device) -> Outcome {
    let builder = Kernel::builder("tiles").input("x", DType::I32, 2).output("y", DType::I32, 2).workgroup([4, 8]);
    let builder = builder.wgsl_header("var<workgroup> tile: array<array<i32, 8>, 4>;").cpu(|work| {
        let (x, y) = (work.input::<i32, 2>("x")?, work.output::<i32, 2>("y")?);
        work.ids().for_each(|[i, j, _]| y.set([i, j], x.get([i ^ 3, j ^ 7]) + 1000 * (j / 8) as i32));
        Ok(())
    });
    let kernel = with_bodies(
        builder,
        "tile[local_id.x][local_id.y] = x_get(id.x, id.y);
        workgroupBarrier();
        y_set(id.x, id.y, tile[3 - local_id.x][7 - local_id.y] + 1000 * i32(group_id.y));",
        "__shared__ int tile[4][8];
        tile[local_id.x][local_id.y] = x.get(id.x, id.y);
        __syncthreads();
        y.set(id.x, id.y, tile[3 - local_id.x][7 - local_id.y] + 1000 * group_id.y);",
    )?;
    let (x, y) = (Tensor::arange(192, DType::I32, device)?.view([8, 24])?, Tensor::zeros([8, 24], DType::I32, device)?);
    kernel.launch([8, 24], &[&x, &y])?;
    let want = (0..192).map(|at| ((at / 24) ^ 3) * 24 + ((at % 24) ^ 7) + 1000 * (at % 24 / 8));
    assert_eq!(y.to_vec::<i32>()?, want.collect::<Vec<_>>());
    assert_eq!(kernel.launch([8, 23], &[&x, &y]).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

fn overlap_is_copied_or_refused(device: &Device) -> Outcome {
    let builder =
        Kernel::builder("mirror").input("x", DType::U8, 1).output("y", DType::U8, 1).output("z", DType::U8, 1);
    let builder = builder.cpu(|work| {
        let (x, y) = (work.input::<u8, 1>("x")?, work.output::<u8, 1>("y")?);
        work.ids().for_each(|[i, ..]| y.set([i], x.get([x.size(0) - 1 - i])));
        Ok(())
    });
    let kernel =
        with_bodies(builder, "y_set(id.x, x_get(x_size(0) - 1 - id.x));", "y.set(id.x, x.get(x.size(0) - 1 - id.x));")?;
    let (all, unused) = (vector(&[0u8, 1, 2, 3, 4, 5], device)?, vector::<u8>(&[], device)?);
    let (even, odd) = (all.slice(0, 0, None, 2)?, all.slice(0, 1, None, 2)?);
    copies::forbid(|| kernel.launch(3, &[&even, &odd, &unused]))?;
    assert_eq!(all.to_vec::<u8>()?, [0, 4, 2, 2, 4, 0]);

    assert_eq!(copies::forbid(|| kernel.launch(3, &[&even, &even, &unused])).unwrap_err().kind(), ErrorKind::Copy);
    for outputs in [[&odd, &all], [&unused, &even.narrow(0, 0, 1)?.expand(3)?]] {
        assert_eq!(kernel.launch(3, &[&even, outputs[0], outputs[1]]).unwrap_err().kind(), ErrorKind::Overlap);
    }
    let (launched, report) = copies::record(|| kernel.launch(3, &[&even, &even, &odd]));
    assert_eq!((launched?, report.records()[0].reason), ((), copies::Reason::Overlap));
    assert_eq!(all.to_vec::<u8>()?, [4, 4, 2, 2, 0, 0]);
    Ok(())
}

/// Mesa 22 ends it early, in silence.
fn a_long_loop_is_right_or_refused(device: &Device) -> Outcome {
    let (x, out) = (Tensor::ones([70_000, 1, 1], DType::F32, device)?, Tensor::zeros([1, 1], DType::F32, device)?);
    match inner_products_with(true, OutOfRange::Ignore)?.launch(1, &[&x, &x.view(-1)?, &out]) {
        Ok(()) => assert_eq!(out.item::<f32>()?, 70_000.0),
        Err(why) => assert!(why.kind() == ErrorKind::Limit && out.item::<f32>()? < 70_000.0, "{why}"),
    }
    Ok(())
}

/// CUDA calls this a race, so only its thread 0 writes.
fn many_threads_raise_one_flag(device: &Device) -> Outcome {
    let builder =
        Kernel::builder("any").output("y", DType::Bool, 0).cpu(|work| Ok(work.output("y").map(|y| y.set([], true))?));
    let (kernel, y) =
        (with_bodies(builder, "y_set(true);", "if (id.x == 0) y.set(true);")?, vector(&[false; 3], device)?);
    kernel.launch(64, &[&y.select(0, 1)?])?;
    assert_eq!(y.to_vec::<bool>()?, [false, true, false]);
    Ok(())
}

fn a_cpu_body_may_use_rayon(device: &Device) -> Outcome {
    use rayon::prelude::*;
    let builder = Kernel::builder("nested").output("y", DType::I64, 1).cpu(|work| {
        let y = work.output::<i64, 1>("y")?;
        work.ids().for_each(|[i, ..]| y.set([i], (0..1000 * work.size()[0] as i64).into_par_iter().sum()));
        Ok(())
    });
    let (kernel, y) = (builder.build()?, Tensor::zeros([64, 4], DType::I64, device)?);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build()?;
    pool.install(|| (0..64).into_par_iter().try_for_each(|row| kernel.launch(4, &[&y.select(0, row)?])))?;
    assert_eq!(y.to_vec::<i64>()?, [4000 * 3999 / 2; 256]);
    Ok(())
}
