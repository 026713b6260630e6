//! Tests of the wgpu backend, including the checks on its shaders and its self-test.

mod compilers;

use naga::{
    BinaryOperator, Expression, Handle, Module, ScalarKind,
    back::{hlsl, msl, spv},
    valid::{Capabilities, ModuleInfo, ValidationFlags, Validator},
};
use rayon::prelude::*;

use super::{
    Wgpu,
    queue::MAX_SUBMITTED,
    self_test,
    source::{Trust, source},
};
use crate::{
    Arithmetic::{self, Guarded, Integer, Native},
    Backend, DType, Device, ErrorKind, Tensor,
    backends::executor::{Driver, Executor, KernelExecutor, submit_map},
    base::{future::complete, layout::Layout},
    ir::{Elementwise, Function, Op, Source, View},
    plan::{Submission, gpu},
    testing::{
        optional,
        plans::{all_kernels, hot_kernels, philox_vectors},
        seam::{self, Fault},
    },
};

fn list() -> crate::Result<Vec<crate::DeviceInfo>> {
    complete(super::list())
}

fn open(index: usize) -> crate::Result<Wgpu> {
    complete(super::open(index))
}

fn uses_subgroups(source: &str) -> bool {
    source.contains("subgroupExclusiveAdd") || source.contains("subgroupInclusiveAdd")
}

fn validated(source: &str) -> (Module, ModuleInfo) {
    let module = naga::front::wgsl::parse_str(source).unwrap_or_else(|why| panic!("{}", why.emit_to_string(source)));
    let has_f64 = source.starts_with("enable wgpu_f64");
    let capabilities = if has_f64 { Capabilities::FLOAT64 | Capabilities::SHADER_INT64 } else { Capabilities::empty() };
    let capabilities =
        capabilities | if uses_subgroups(source) { Capabilities::SUBGROUP } else { Capabilities::empty() };
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module).unwrap();
    (module, info)
}

/// The functions in which a float sum or product goes anywhere but through a barrier or to an integer.
fn unbarred(module: &Module, info: &ModuleInfo) -> Vec<String> {
    let entry_points =
        module.entry_points.iter().enumerate().map(|(at, entry)| (&entry.function, info.get_entry_point(at)));
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle])).chain(entry_points);
    let is_faulty = |&(function, info): &(&naga::Function, &naga::valid::FunctionInfo)| {
        let all = || function.expressions.iter();
        let is_float =
            |at: Handle<Expression>| info[at].ty.inner_with(&module.types).scalar_kind() == Some(ScalarKind::Float);
        let is_ored = |bits| {
            all().any(|(_, user)| match *user {
                Expression::Binary { op: BinaryOperator::InclusiveOr, left, right } => {
                    left == bits
                        && matches!(function.expressions[right], Expression::Load { .. } | Expression::CallResult(_))
                }
                _ => false,
            })
        };
        let is_barred = |result| {
            let barrier = all().any(|(bits, user)| match *user {
                Expression::As { expr, .. } => expr == result && !is_float(bits),
                Expression::Bitcast { expr, .. } => expr == result && info[bits].ref_count == 1 && is_ored(bits),
                _ => false,
            });
            barrier && info[result].ref_count == 1
        };
        all().any(|(at, expression)| match expression {
            Expression::Binary {
                op: BinaryOperator::Add | BinaryOperator::Subtract | BinaryOperator::Multiply,
                ..
            } => is_float(at) && !is_barred(at),
            // Only a fused product may call the function that has it.
            Expression::Math { fun: naga::MathFunction::Fma, .. } => {
                !(is_barred(at) && function.name.as_ref().is_some_and(|name| name.starts_with("nativefma")))
            }
            Expression::Math { fun, .. } => {
                is_float(at) && !matches!(fun, naga::MathFunction::Sqrt | naga::MathFunction::Floor)
            }
            _ => false,
        })
    };
    functions.filter(is_faulty).filter_map(|(function, _)| function.name.clone()).collect()
}

#[test]
fn every_shader_validates_translates_and_has_its_barriers() {
    all_kernels(false).into_par_iter().for_each(|kernel| {
        // The levels of trust in f32 differ only in a constant.
        for trust in [
            Trust { f32: Guarded, f64: Integer, fma: [true, false], ..Trust::NONE },
            Trust { f32: Native, f64: Native, fma: [true; 2], ..Trust::NONE },
        ] {
            let source = source(&kernel, trust, false);
            let has_f64 = source.starts_with("enable wgpu_f64");
            if trust.f64 == Native && !has_f64 {
                continue;
            }
            assert!(kernel.is_fused() || !source.contains("nativefma"));
            let (module, info) = validated(&source);
            assert_eq!(unbarred(&module, &info), [""; 0]);
            spv::write_vec(&module, &info, &Default::default(), None).unwrap();
            // Only Vulkan gets the device's own f64.
            if !has_f64 {
                hlsl::Writer::new(&mut String::new(), &Default::default(), &Default::default())
                    .write(&module, &info, None)
                    .unwrap();
                let options = msl::Options { lang_version: (2, 4), ..Default::default() };
                msl::write_string(&module, &info, &options, &Default::default()).unwrap();
            }
        }
    });
}

#[test]
fn a_product_without_a_barrier_is_found() {
    let found = |body: &str| {
        let (module, info) =
            validated(&format!("var<private> zero: u32; fn f(a: f32, b: f32) -> u32 {{ return {body}; }}"));
        !unbarred(&module, &info).is_empty()
    };
    assert!(!found("bitcast<u32>(a * b) | zero"));
    for body in [
        "bitcast<u32>(a * b + a) | zero",
        "bitcast<u32>(a * b)",
        "bitcast<u32>(a * b) | 0u",
        "bitcast<u32>(fma(a, b, a)) | zero",
    ] {
        assert!(found(body), "{body}");
    }
}

fn opened(most: Arithmetic, edit: fn(String) -> String) -> crate::Result<Wgpu> {
    let mut wgpu = open(0)?;
    seam::with(Fault::Edit(edit), || complete(self_test::decide(&mut wgpu, most))).map(|()| wgpu)
}

#[test]
fn philox_gives_its_published_answers() {
    optional("wgpu", Device::new(Backend::Wgpu)).iter().for_each(|device| philox_vectors(device).unwrap());
}

fn replaced(source: String, from: &str, to: &str) -> String {
    assert!(source.contains(from), "the shaders no longer say `{from}`");
    source.replace(from, to)
}

#[test]
fn the_self_test_distrusts_a_device_as_far_as_it_must() {
    const PRODUCT: &str = "bitcast<u32>(hidden_f32(a) * hidden_f32(b)) | launch.zero";
    if optional("wgpu", list()).is_none() {
        return;
    }
    let verdict = |edit| opened(Native, edit).map(|wgpu| wgpu.dispatcher.trust().f32);
    let flushes = |source| {
        replaced(source, PRODUCT, &format!("select({PRODUCT}, (a ^ b) & SIGN, (({PRODUCT}) & INFINITY_F32) == 0u)"))
    };
    assert_eq!(verdict(flushes).unwrap(), Guarded);
    let truncates = |source| replaced(source, PRODUCT, &format!("({PRODUCT}) & ~1u"));
    assert_eq!(verdict(truncates).unwrap(), Integer);
    let miscounts = |source| replaced(source, "countLeadingZeros(x.mantissa) & 31u", "0u");
    assert_eq!(verdict(miscounts).unwrap_err().kind(), ErrorKind::Unavailable);
}

/// No driver tested here fuses, so this simulates one that does: the sum sees the product's exact value.
#[test]
fn the_self_test_sees_contraction() {
    let fuses = |source: String| {
        let exact = "f64_to_f32(soft_add_f64(soft_mul_f64(f32_to_f64(x1), f32_to_f64(x2)), f32_to_f64(x3)))";
        let fused = format!("if f32_trust != trust_integer && x0 == 0u {{ return {exact}; }}");
        let head = "fn term(x0: word, x1: word, x2: word, x3: word) -> word {";
        source.replace(head, &format!("{head} {fused}"))
    };
    if optional("wgpu", list()).is_some() {
        assert_ne!(opened(Native, |source| source).unwrap().dispatcher.trust().f32, Integer);
        assert_eq!(opened(Native, fuses).unwrap().dispatcher.trust().f32, Integer);
    }
}

#[test]
fn the_self_test_trusts_an_fma_only_if_it_rounds_once() {
    fn with_fma(source: String, body: &str) -> String {
        let own = "bitcast<u32>(fma(hidden_f32(a), hidden_f32(b), hidden_f32(c))) | launch.zero";
        source.replace(own, body) + super::source::shaders!("arithmetic/soft_fma")
    }
    if optional("wgpu", list()).is_some() {
        let is_trusted = |edit| opened(Native, edit).unwrap().dispatcher.trust().fma[0];
        assert!(is_trusted(|source| with_fma(source, "soft_fma_f32(a, b, c)")));
        assert!(!is_trusted(|source| with_fma(source, "add_f32(mul_f32(a, b), c)")));
    }
}

#[test]
fn the_self_test_drops_the_barriers_only_if_nothing_is_fused_or_simplified() {
    fn with_term(source: String, body: &str) -> String {
        let own = "bitcast<u32>(bitcast<f32>(sum) + bitcast<f32>(a) * bitcast<f32>(b))";
        source.replace(own, body) + super::source::shaders!("arithmetic/soft_fma")
    }
    let Some(infos) = optional("wgpu", list()) else { return };
    let is_trusted = |most, edit| opened(most, edit).unwrap().dispatcher.trust().no_contraction;
    assert_eq!(is_trusted(Native, |source| source), infos[0].driver.starts_with("vulkan"));
    assert!(!is_trusted(Integer, |source| source));
    assert!(!is_trusted(Native, |source| with_term(source, "soft_fma_f32(a, b, sum)")));
    // This one takes `(a + b) - a` for `b` where `b` is small.
    const SIMPLIFIES: &str = "select(add_f32(sum, mul_f32(a, b)), 0x33800000u, sum == a && b == 0xbf800000u)";
    assert!(!is_trusted(Native, |source| with_term(source, SIMPLIFIES)));
}

#[test]
fn a_pipeline_cache_is_stored_once_and_used_again() -> crate::Result<()> {
    let Some(mut wgpu) = optional("wgpu", open(0)) else { return Ok(()) };
    let (folder, compiler) = (tempfile::tempdir().unwrap(), &mut wgpu.dispatcher.compiler);
    compiler.disk.folder = Some(folder.path().into());
    // The software drivers put only a header in theirs, which is otherwise not worth storing.
    let entries = compiler.empty_cache.as_mut().map(|length| *length = 0).map_or(0, |()| 2);
    let codes = hot_kernels().map(gpu::Code::Own);
    let mut compile = || -> crate::Result<std::collections::BTreeSet<_>> {
        wgpu.unload_kernels();
        assert!(wgpu.dispatcher.compile(&codes[..2], &wgpu.faults)?);
        let files = folder.path().read_dir().unwrap().flatten();
        Ok(files.map(|file| (file.path(), file.metadata().unwrap().modified().unwrap())).collect())
    };
    let first = compile()?;
    assert_eq!(first.len(), entries);
    assert_eq!(compile()?, first);
    Ok(())
}

/// The drivers tested here divide and take roots exactly, so this simulates devices that are as far off as WGSL allows.
#[test]
fn division_and_roots_need_no_accurate_guess() -> crate::Result<()> {
    fn off_by(source: String, ulp: &str) -> String {
        let off = |value| format!("return select(bitcast<f32>(bitcast<u32>({value}) {ulp}), 0.0, a == 0.0);");
        replaced(replaced(source, "return a / b;", &off("a / b")), "return sqrt(a);", &off("sqrt(a)"))
    }
    let Some(infos) = optional("wgpu", list()) else { return Ok(()) };
    let results = |device: &Device| {
        let x = Tensor::rand([2, 1 << 17], DType::F32, &mut crate::Generator::new(1), device)?;
        let (a, b) = (x.select(0, 0)? * 7.0, x.select(0, 1)?);
        Ok::<_, crate::Error>([(a.clone() / b).eval()?.to_vec::<f32>()?, a.sqrt().eval()?.to_vec()?])
    };
    for edit in [|source| off_by(source, "+ 5u"), |source| off_by(source, "- 5u")] {
        let wgpu = opened(Native, edit)?;
        assert_ne!(wgpu.dispatcher.trust().f32, Integer);
        let device = Device::from_executor(infos[0].clone(), Executor::Kernels(Box::new(wgpu)));
        assert!(seam::with(Fault::Edit(edit), || results(&device))? == results(&Device::new(Backend::Cpu)?)?);
    }
    Ok(())
}

#[test]
fn a_lost_device_is_an_error() {
    if optional("wgpu", list()).is_some() {
        let mut wgpu = open(0).unwrap();
        let buffer = wgpu.allocate(4).unwrap();
        wgpu.device.destroy();
        let error = wgpu.read(&buffer, 0, &mut [0; 4]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Driver, "{error}");
    }
}

#[test]
fn work_that_the_driver_dropped_fails_the_next_read() -> crate::Result<()> {
    type Step = fn(&Tensor) -> crate::Result<()>;
    let compute: Step = |x| x.add_(1);
    let [small, large]: [Step; 2] =
        [|x| x.narrow(0, 0, 2)?.copy_from_slice(&[5, 5]), |x| x.copy_from_slice(&vec![5; x.numel()])];
    let (read, wait): (Step, Step) = (|x| x.to_vec::<i32>().map(drop), |x| x.device().synchronize());
    // The last step is not dropped, and would find the old bytes.
    let programs = [
        (compute, &[read][..]),
        (compute, &[compute, wait]),
        (small, &[large, read]),
        (large, &[read]),
        (read, &[read]),
    ];
    for (dropped, later) in programs {
        let Some(infos) = optional("wgpu", list()) else { return Ok(()) };
        let device = Device::from_executor(infos[0].clone(), Executor::Kernels(Box::new(open(0)?)));
        let x = Tensor::zeros(1 << 16, DType::I32, &device)?;
        read(&x)?;
        let done = seam::with(Fault::AbortedWork, || dropped(&x).and_then(|()| device.ticket()));
        let error = done.and_then(|_| later.iter().try_for_each(|step| step(&x))).unwrap_err();
        assert!(error.kind() == ErrorKind::Driver && error.message().contains("dropped some queued work"), "{error}");
    }
    Ok(())
}

#[test]
fn a_pipeline_that_loses_the_device_costs_one_level_of_trust() {
    let Some(mut wgpu) = optional("wgpu", open(0)) else { return };
    seam::with(Fault::CompilerFailsOn("const f32_trust = trust_native"), || {
        complete(self_test::decide(&mut wgpu, Native))
    })
    .unwrap();
    assert_eq!(wgpu.dispatcher.trust().f32, Guarded);
}

#[test]
fn a_submission_holds_no_more_than_the_capacity() -> crate::Result<()> {
    let Some(mut wgpu) = optional("wgpu", open(0)) else { return Ok(()) };
    let (buffer, layout) = (wgpu.allocate(4)?, Layout::of(&[1])?);
    let (view, same) = (View::new(&buffer, &layout, DType::I32), Function::identity(DType::I32));
    let sources = [Source::View(view)];
    let op = Op::map(view, Elementwise::new(same, &sources, &[1]));
    let parts = op.parts();
    let (mut plan, numbers) = (gpu::plan(&op, &parts, &wgpu.limits)?.unwrap(), parts.numbers());
    plan.launches[0].load = 0.3;
    let steps = [Submission { plan: &plan, buffers: &parts.buffers, numbers: &numbers }; 10];
    let graph = wgpu.instantiate(&steps)?;
    for is_replay in [false, true] {
        wgpu.wait()?;
        let before = wgpu.queue.submissions;
        if is_replay { wgpu.replay(&graph, &[]) } else { steps.iter().try_for_each(|&step| wgpu.submit(step)) }?;
        wgpu.queue.submit()?;
        assert_eq!(wgpu.queue.submissions - before, 4);
    }
    Ok(())
}

#[test]
fn dxc_is_taken_only_from_an_absolute_folder() {
    let folder = tempfile::tempdir_in(".").unwrap();
    std::fs::write(folder.path().join("dxcompiler.dll"), "").unwrap();
    let is_found =
        |path: &std::ffi::OsStr| !matches!(super::adapters::dxc_or_fxc(Some(path.into())), wgpu::Dx12Compiler::Fxc);
    assert!(is_found(folder.path().as_os_str()) && !is_found(folder.path().file_name().unwrap()));
}

#[test]
fn dispatches_share_submissions_and_the_queue_is_bounded() -> crate::Result<()> {
    let Some(mut wgpu) = optional("wgpu", open(0)) else { return Ok(()) };
    let (buffer, layout) = (wgpu.allocate(4)?, Layout::of(&[1])?);
    let (view, same) = (View::new(&buffer, &layout, DType::I32), Function::identity(DType::I32));
    let sources = [Source::View(view)];
    let op = Op::map(view, Elementwise::new(same, &sources, &[1]));
    let before = wgpu.queue.submissions;
    for turn in 0..2000i32 {
        wgpu.write(&buffer, 0, &turn.to_le_bytes())?;
        submit_map(&mut wgpu, &op)?;
        assert!(wgpu.queue.submitted.len() <= MAX_SUBMITTED);
    }
    let mut last = [0; 4];
    wgpu.read(&buffer, 0, &mut last)?;
    assert_eq!((i32::from_le_bytes(last), wgpu.queue.submissions - before), (1999, 20));
    Ok(())
}

#[test]
fn a_placeholder_is_matched_whole_and_once() {
    let names: [(_, &dyn ToString); 2] = [("name", &"${size}"), ("size", &4)];
    assert_eq!(super::source::fill("${name} ${size}u ${sizes} $size", &names), "${size} 4u ${sizes} $size");
}
