//! Tests of the CUDA backend, including the checks on the code that NVRTC compiles.

use std::{collections::HashMap, ffi::OsString, fs, path::PathBuf, process::Command};

use rayon::prelude::*;

use super::{
    locate,
    nvrtc::{Nvrtc, Target},
    source::source,
};
use crate::{
    DType, Device, ErrorKind, Result, Tensor,
    base::layout::Layout,
    ir::{Node, Primitive},
    plan::gpu::{KernelKey, Operand},
    testing::{
        machine_code::main_loop,
        optional,
        plans::{all_kernels, hot_kernels, philox_vectors},
    },
};

const ARCHITECTURES: [u32; 6] = [75, 80, 89, 90, 100, 120];

fn nvrtc() -> Option<Nvrtc> {
    optional("nvrtc", locate::find(13, 90)).map(|(nvrtc, _)| nvrtc)
}

fn cuobjdump() -> Option<()> {
    optional("cuobjdump", Command::new("cuobjdump").arg("--version").output()).map(drop)
}

/// What is wrong with the code that `source` compiles to. `wide` names instructions that must move 128 bits.
fn flaws(nvrtc: &Nvrtc, source: &str, arch: u32, edit: fn(&mut Vec<String>), wide: &[&str]) -> Vec<String> {
    let mut options = [Target::Cubin(arch).options(), vec!["--ptxas-options=-v".into()]].concat();
    // From 12.9 on, NVRTC may answer from the driver's cache, without ptxas's report.
    options.extend((nvrtc.version >= (12, 9)).then(|| "--no-cache".into()));
    edit(&mut options);
    let cubin = nvrtc.compile(source, Target::Cubin(arch), &options).unwrap_or_else(|why| panic!("{why}"));
    // With line information, a cubin carries its PTX as one string per line.
    let ptx = String::from_utf8_lossy(&cubin.image);
    assert!(ptx.contains(".visible .entry"));
    let mut flaws: Vec<_> = ptx.split(['\0', '\n']).filter_map(inexact).map(String::from).collect();
    if !cubin.log.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads") {
        flaws.push(format!("local memory: {}", cubin.log));
    }
    if cubin.log.contains("warning") {
        flaws.push(cubin.log);
    }
    if !wide.is_empty() {
        let sass = sass(&cubin.image);
        let has = |name: &str| sass.split_whitespace().any(|word| word.starts_with(name) && word.contains(".128"));
        flaws.extend(wide.iter().filter(|name| !has(name)).map(|name| format!("no 128-bit {name}")));
    }
    flaws
}

fn sass(cubin: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, cubin).unwrap();
    String::from_utf8(Command::new("cuobjdump").arg("-sass").arg(file.path()).output().unwrap().stdout).unwrap()
}

#[test]
fn a_large_product_runs_few_instructions_besides_its_arithmetic() {
    let (Some((nvrtc, ())), target) = (nvrtc().zip(cuobjdump()), Target::Cubin(90)) else { return };
    let [single, half, _] =
        hot_kernels().map(|kernel| nvrtc.compile(&source(&kernel), target, &target.options()).unwrap());
    let (single, half) = (main_loop(&sass(&single.image), "FMUL"), main_loop(&sass(&half.image), "FFMA"));
    println!("instructions per multiply-add: {single:.2} in f32, and {half:.2} in f16");
    assert!(single <= 2.2 && half <= 1.2);
}

/// The opcode on a line of PTX, if it is fused, approximate or flushing, or may become so.
fn inexact(line: &str) -> Option<&str> {
    let opcode = line.split_whitespace().find(|word| !word.starts_with('@'))?;
    let parts: Vec<_> = opcode.split('.').collect();
    let has = |modifier| parts.contains(&modifier);
    // ptxas may still contract an `add` or `mul` that names no rounding mode.
    let loose = matches!(parts[0], "add" | "sub" | "mul" | "div" | "sqrt" | "rcp") && !has("rn");
    ((has("f32") || has("f64")) && (matches!(parts[0], "fma" | "mad") || has("approx") || has("ftz") || loose))
        .then_some(opcode)
}

#[test]
fn every_kernel_compiles_to_exact_code_without_spills() {
    let Some(nvrtc) = nvrtc() else { return };
    let disassemble = cuobjdump().is_some();
    let kernels = all_kernels(true);
    // The kernels take the architectures in turn, unless `scripts/test --deep` asks for every pair.
    let count = if std::env::var_os("LOCKSTRIDE_DEEP").is_some() { ARCHITECTURES.len() } else { 1 };
    let architectures = |at| ARCHITECTURES.into_iter().cycle().skip(at).take(count);
    let jobs: Vec<_> =
        kernels.iter().enumerate().flat_map(|(at, kernel)| architectures(at).map(move |arch| (kernel, arch))).collect();
    let faulty = jobs.into_par_iter().filter_map(|(kernel, arch)| {
        let wide = if disassemble { wide_accesses(kernel) } else { Vec::new() };
        let mut flaws = flaws(&nvrtc, &source(kernel), arch, |_| (), &wide);
        // A fused product must have fused multiply-adds, and nothing else may.
        let fused = flaws.extract_if(.., |flaw| kernel.is_fused() && flaw.starts_with("fma.rn.")).count();
        assert_eq!(fused > 0, kernel.is_fused());
        (!flaws.is_empty()).then(|| format!("{kernel:?} for sm_{arch}: {flaws:?}\n"))
    });
    let faulty: String = faulty.collect();
    assert!(faulty.is_empty(), "{faulty}");
}

/// The instructions that the planner expects to move 128 bits.
fn wide_accesses(kernel: &KernelKey) -> Vec<&'static str> {
    let is_wide = |operand: &Operand| operand.packed && operand.size * kernel.width == 16;
    // ptxas splits a wide load of which only the low halves are used.
    let only_truncates =
        matches!(kernel.term.nodes[..], [(_, DType::I64), (Node::Apply(Primitive::Cast, _), DType::I32)]);
    let (load, store) = (kernel.sources.iter().flatten().any(is_wide) && !only_truncates, is_wide(&kernel.dst));
    [("LDG", load), ("STG", store)].into_iter().filter_map(|(name, wide)| wide.then_some(name)).collect()
}

#[test]
fn the_checks_on_compiled_code_can_fail() {
    let Some(nvrtc) = nvrtc() else { return };
    let kernel = |body: &str| format!("extern \"C\" __global__ void k(float* x, int* at) {{ {body} }}");
    let finds =
        |body, edit, wide: &[&str], flaw: &str| flaws(&nvrtc, &kernel(body), 89, edit, wide).concat().contains(flaw);
    assert!(!finds("x[0] = x[1] * x[2] + x[3];", |_| (), &[], "f32"));
    assert!(finds(
        "x[0] = x[1] * x[2] + x[3];",
        |options| options.retain(|option| option != "--fmad=false"),
        &[],
        "fma.rn.f32"
    ));
    assert!(finds("x[0] = __expf(x[1]);", |_| (), &[], "ex2.approx"));
    assert!(finds(
        "float a[64]; for (int i = 0; i < 64; i++) a[at[i]] = x[i]; x[0] = a[*at];",
        |_| (),
        &[],
        "local memory"
    ));
    if cuobjdump().is_some() {
        assert!(finds("x[0] = x[1];", |_| (), &["LDG"], "no 128-bit LDG"));
    }
}

#[test]
fn a_compile_error_shows_the_log() {
    let Some(nvrtc) = nvrtc() else { return };
    let error = nvrtc.compile("not C++", Target::Cubin(89), &[]).err().unwrap();
    assert!(error.kind() == ErrorKind::Driver && error.to_string().contains("lockstride.cu(1)"), "{error}");
}

#[test]
fn philox_gives_its_published_answers() {
    optional("cuda", Device::new(crate::Backend::Cuda)).iter().for_each(|device| philox_vectors(device).unwrap());
}

#[test]
fn positions_past_32_bits() -> Result<()> {
    let Some(device) = optional("cuda", Device::new(crate::Backend::Cuda)) else { return Ok(()) };
    const FAR: usize = (1 << 32) + 8;
    let Some(buffer) = optional("17 GB of CUDA memory", device.allocate(FAR + 32 * 32, 4)) else { return Ok(()) };
    let (near, far): (Vec<i32>, Vec<i32>) = ((0..1024).collect(), (5000..6024).collect());
    device.write(&buffer, 0, bytemuck::cast_slice(&near))?;
    device.write(&buffer, FAR * 4, bytemuck::cast_slice(&far))?;
    let both = Tensor::from_buffer(buffer, Layout::row_major(&[0])?, DType::I32, &device).as_strided(
        [2, 1024],
        [FAR, 1],
        0,
    )?;

    assert_eq!(both.to_vec::<i32>()?, [near, far].concat());
    assert_eq!(both.slice(0, None, None, -1)?.select(1, 3)?.to_vec::<i32>()?, [5003, 3]);
    assert_eq!(both.view([2, 32, 32])?.transpose(1, 2)?.to_vec::<i32>()?[1024..1026], [5000, 5032]);
    assert_eq!(both.sum(0, false)?.to_vec::<i64>()?[2], 5004);
    both.select(0, 1)?.sub_(both.select(0, 0)?)?;
    both.select(0, 1)?.add_(both.select(0, 0)?)?;
    let sum_of_both = Tensor::ones([1, 2], DType::I32, &device)?.to_sparse()?;
    assert_eq!(sum_of_both.matmul(&both.select(1, 7)?)?.to_vec::<i32>()?, [5014]);
    assert_eq!(sum_of_both.matmul(&both)?.to_vec::<i32>()?[1023], 7046);
    assert_eq!(both.index_select(0, &Tensor::full(1, 1, &device)?)?.to_vec::<i32>()?[9], 5009);
    let whole = both.as_strided(FAR + 1024, 1, 0)?;
    let far_index = Tensor::full(1, FAR as i64 + 3, &device)?;
    whole.index_add_(0, &far_index, &Tensor::full(1, 10, &device)?)?;
    assert_eq!(whole.gather(0, &far_index)?.to_vec::<i32>()?, [5013]);
    Ok(())
}

/// The simulator would take hours over 4 GiB, so each op takes a small view that crosses byte 2³².
#[test]
fn bytes_past_32_bits() -> Result<()> {
    let Some(device) = optional("cuda", Device::new(crate::Backend::Cuda)) else { return Ok(()) };
    const EDGE: usize = 1 << 32;
    let Some(buffer) = optional("4 GiB of CUDA memory", device.allocate(EDGE + 4096, 1)) else { return Ok(()) };
    let x = Tensor::from_buffer(buffer, Layout::of(&[EDGE + 4096])?, DType::U8, &device);
    let (around, sparse) = (x.narrow(0, EDGE - 4096, 8192)?, x.slice(0, None, None, 1 << 24)?);
    sparse.fill_(3)?;
    around.assign(Tensor::arange(8192, DType::U8, &device)?)?;
    around.add_(1)?;
    assert_eq!(x.narrow(0, EDGE - 2, 4)?.to_vec::<u8>()?, [255, 0, 1, 2]);
    assert_eq!(around.sum(0, false)?.item::<i64>()?, 32 * 255 * 128);
    assert_eq!(sparse.sum(0, false)?.item::<i64>()?, 3 * 256 + 1);
    assert_eq!(around.view([128, 64])?.transpose(0, 1)?.contiguous()?.select(0, 1)?.to_vec::<u8>()?[64..66], [2, 66]);
    assert_eq!(x.gather(0, &Tensor::full(1, EDGE as i64 + 6, &device)?)?.to_vec::<u8>()?, [7]);
    Ok(())
}

#[test]
fn a_gpu_gets_machine_code_where_the_compiler_knows_its_family() {
    let known = [75, 80, 86, 90];
    assert_eq!(Target::choose(&known, 86), Some(Target::Cubin(86)));
    assert_eq!(Target::choose(&known, 89), Some(Target::Cubin(86)));
    assert_eq!(Target::choose(&known, 120), Some(Target::Ptx(90)));
    assert_eq!(Target::choose(&known, 61), None);

    let with_tegra = [80, 86, 87, 89, 90, 100, 101, 120];
    let chosen = [87, 88, 101, 103, 110, 121].map(|gpu| Target::choose(&with_tegra, gpu).unwrap());
    let (cubin, ptx) = (Target::Cubin, Target::Ptx);
    assert_eq!(chosen, [cubin(87), ptx(86), cubin(101), cubin(100), ptx(100), cubin(120)]);
}

#[test]
fn a_compiler_newer_than_the_driver_is_refused() {
    let Some(nvrtc) = nvrtc() else { return };
    let error = locate::find(11, 90).err().unwrap();
    assert!(
        error
            .to_string()
            .contains(&format!("version {}.{} does not suit a CUDA 11 driver", nvrtc.version.0, nvrtc.version.1))
    );
}

#[test]
#[cfg(target_os = "linux")]
fn nvrtc_is_sought_in_toolkits_and_pip_packages() {
    let root = tempfile::tempdir().unwrap();
    let place = |file: &str| {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "").unwrap();
        path
    };
    let toolkit = place("cuda/lib64/libnvrtc.so.12");
    let pip_12 = place("venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
    let pip_13 = place("usr/lib/python3.11/dist-packages/nvidia/cu13/lib/libnvrtc.so.13");
    let mut variables = HashMap::from([("CUDA_HOME", "cuda"), ("VIRTUAL_ENV", "venv"), ("PATH", "usr/bin")]);
    let found = |is_windows, variables: &HashMap<_, &str>| {
        let mut found = locate::candidates(is_windows, &|name| {
            variables.get(name).map(|value| OsString::from(root.path().join(value)))
        });
        found.retain(|path| path.is_relative() || path.starts_with(root.path()));
        found
    };
    let on_path = ["libnvrtc.so.13", "libnvrtc.so.12"].map(PathBuf::from);
    assert_eq!(found(false, &variables), [&on_path[..], &[toolkit.clone(), pip_12, pip_13]].concat());
    variables.insert("LOCKSTRIDE_NVRTC", "cuda/lib64");
    assert_eq!(found(false, &variables), [toolkit]);

    // On Windows no name is bare, since that would be sought in the current folder too.
    let on_windows = [
        "tools/nvrtc64_120_0.dll",
        "tools/Lib/site-packages/nvidia/cu13/bin/x86_64/nvrtc64_130_0.dll",
        "Roaming/Python/Python312/site-packages/nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll",
    ]
    .map(place);
    assert_eq!(found(true, &HashMap::from([("PATH", "tools"), ("APPDATA", "Roaming")])), on_windows);
}

#[test]
fn a_device_whose_kernels_are_wrong_or_do_not_compile_does_not_open() {
    use crate::testing::seam::{self, Fault};
    if optional("cuda", super::open(0)).is_some() {
        for (fault, cause) in
            [(Fault::Source("##mul_rn", "##add_rn"), "it gave"), (Fault::Edit(|_| "?".into()), "error")]
        {
            let error = seam::with(fault, || super::open(0)).err().unwrap();
            assert!(error.kind() == ErrorKind::Unavailable && error.message().contains(cause), "{error}");
        }
    }
}

#[test]
fn a_replay_of_a_hundred_kernels_takes_three_calls_of_the_driver() -> Result<()> {
    let Some(device) = optional("cuda", Device::new(crate::Backend::Cuda)) else { return Ok(()) };
    // Only the simulator counts them.
    let Some(calls) = super::driver::simulator() else { return Ok(()) };
    let (x, step) = (Tensor::zeros(16, DType::I32, &device)?, crate::Scalar::new(1));
    let mut recording =
        device.capture(|| (0..99).try_for_each(|at| x.select(0, at % 2)?.add_(1)).and_then(|()| x.add_(&step)))?;
    assert!(format!("{recording:?}").contains("ops: 100,"), "none of them can be fused");
    let mut replay = || {
        let before = calls();
        recording.replay().map(|()| calls() - before)
    };
    assert_eq!(replay()?, 3, "binding the context, launching the graph, and unbinding");
    step.set(1000)?;
    assert_eq!([replay()?, replay()?], [4, 3], "one more for each kernel whose numbers have changed");
    assert_eq!(x.to_vec::<i32>()?, [&[4 * 50 + 2002, 4 * 49 + 2002][..], &[2002; 14]].concat());
    Ok(())
}

#[test]
fn an_upload_does_not_wait_and_may_outlive_its_bytes() -> Result<()> {
    use crate::backends::executor::Driver;
    let Some(mut cuda) = optional("cuda", super::open(0)) else { return Ok(()) };
    // The lengths share a slot, fill one, and go round the ring.
    let lens = [4, 300, 2 << 20, (9 << 20) + 4, 8];
    let bytes = |len: usize| (0..len).map(|at| (at % 251 + len % 5) as u8).collect::<Vec<_>>();
    let upload = |len| cuda.allocate(len).and_then(|buffer| cuda.write(&buffer, 0, &bytes(len)).map(|()| buffer));
    for (buffer, len) in lens.map(upload).into_iter().zip(lens) {
        let mut found = vec![0; len - 3];
        cuda.read(&buffer?, 3, &mut found)?;
        assert!(found == bytes(len)[3..], "{len}");
    }
    let (buffer, Some(calls)) = (cuda.allocate(4)?, super::driver::simulator()) else { return Ok(()) };
    let before = calls();
    cuda.write(&buffer, 0, &[0; 4])?;
    assert_eq!(calls() - before, 3, "binding the context, queueing the copy, and unbinding");
    Ok(())
}
