//! Tests of what the process around the library can do to it: change the floating-point mode, fork, run out of memory,
//! and end. Each runs in its own process.

use std::{
    os::unix::process::ExitStatusExt,
    panic::{self, AssertUnwindSafe},
    path::Path,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use lockstride::{Backend, DType, Device, DeviceKind, ErrorKind, Generator, Tensor, io};

use crate::{Outcome, common::optional, errors::refused, memory::status_bytes};

crate::tests![
    the_callers_float_mode_changes_no_bit,
    a_forked_child_has_the_cpu_and_refuses_the_gpu,
    running_out_of_memory_gives_no_wrong_value,
];

pub const ON_THE_CPU: &[crate::Test] = &[
    ("api::process::a_killed_save_leaves_nothing", a_killed_save_leaves_nothing),
    ("api::process::a_huge_header_under_a_memory_cap", a_huge_header_under_a_memory_cap),
];

pub const ON_WGPU: &[crate::Test] = &[
    ("api::process::ending_while_work_is_queued", ending_while_work_is_queued),
    ("api::process::starting_with_no_runtime_folder", starting_with_no_runtime_folder),
    ("api::process::dropping_tensors_during_a_long_product", dropping_tensors_during_a_long_product),
];

/// The test that is running in this process, to be run again in a child that has `variable` set.
fn again_with(variable: &str, value: &str) -> std::io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args().skip(1)).env(variable, value);
    Ok(command)
}

/// Reads the floating-point control register, and sets it to flush subnormals and round towards zero if `perturb`.
fn float_mode(perturb: bool) -> u64 {
    let mut mode = 0u64;
    // SAFETY: the threads that call it do no arithmetic of their own afterwards.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        if perturb {
            std::arch::asm!("ldmxcsr [{}]", in(reg) &0xffc0u32);
        }
        std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut mode);
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        if perturb {
            std::arch::asm!("msr fpcr, {}", in(reg) 7u64 << 22);
        }
        std::arch::asm!("mrs {}, fpcr", out(reg) mode);
    }
    mode & !0x3f
}

/// Called before any device is open, so that threads start, and the self-test runs, in the perturbed mode.
pub fn perturb_if_asked() {
    float_mode(std::env::var_os("PERTURBED").is_some());
}

fn the_callers_float_mode_changes_no_bit(device: &Device) -> Outcome {
    let before = float_mode(false);
    let x = Tensor::rand(
        [if device.backend() == Backend::Cpu { 512 } else { 4 }, 256],
        DType::F32,
        &mut Generator::new(1),
        device,
    )?;
    let tiny = x.mul(1e-38)?;
    let results =
        [tiny.mul(&x)?, tiny.sum(1, false)?, x.div(3)?.exp()?, x.matmul(&tiny.transpose(0, 1)?)?, x.add(0.1)?];
    let digests =
        results.iter().map(|result| Ok(result.digest()?.to_string())).collect::<lockstride::Result<String>>()?;
    let found = format!("{digests} {:?} {}", device.arithmetic(DType::F32), tiny.narrow(0, 0, 1)?.narrow(1, 0, 4)?);
    assert_eq!(float_mode(false), before, "the caller's mode is given back");
    match std::env::var("PERTURBED") {
        Ok(expected) => assert_eq!(found, expected),
        Err(_) => {
            let done = again_with("PERTURBED", &found)?.output()?;
            assert!(done.status.success() && String::from_utf8(done.stdout.clone())?.contains(" 1 passed"), "{done:?}");
        }
    }
    Ok(())
}

/// Runs `work` in a forked child, which then exits in the usual way. A child that hangs is killed.
fn in_a_child(work: impl FnOnce() -> Outcome) {
    // SAFETY: the child uses the allocator and the library, which both prepare for a fork.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::alarm(60);
            libc::exit(i32::from(panic::catch_unwind(AssertUnwindSafe(|| work().unwrap())).is_err()));
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

/// Sets a flag when it is dropped, even by a panic.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn a_forked_child_has_the_cpu_and_refuses_the_gpu(device: &Device) -> Outcome {
    let cpu = Device::new(Backend::Cpu)?;
    let (large, is_done) = (Tensor::ones(1 << 21, DType::I32, &cpu)?, AtomicBool::new(false));
    let total = || large.mul(3)?.sum((), false)?.item::<i64>();
    std::thread::scope(|scope| {
        // Some forks come in the middle of this thread's op.
        scope.spawn(|| std::iter::repeat_with(total).find(|_| is_done.load(Relaxed)));
        let _stop = Stop(&is_done);
        for _ in 0..10 {
            let own = Tensor::ones(4, DType::I32, device)?;
            let (recording, ticket) = (device.capture(|| own.add_(1))?, device.ticket()?);
            let kept = own.alias();
            in_a_child(|| {
                assert_eq!(total()?, 3 << 21);
                if device.backend() != Backend::Cpu {
                    let errors = [
                        own.add(1).unwrap_err(),
                        own.to_vec::<i32>().unwrap_err(),
                        Device::new(device.backend()).unwrap_err(),
                    ];
                    assert!(
                        errors
                            .iter()
                            .all(|why| why.kind() == ErrorKind::Unavailable && why.to_string().contains("fork"))
                    );
                    device.set_cache_limit(Some(0));
                }
                drop((own, recording, ticket));
                Ok(())
            });
            assert_eq!(kept.to_vec::<i32>()?, [2; 4]);
        }
        Ok(())
    })
}

fn limit(resource: i32, bytes: usize) {
    let both = libc::rlimit { rlim_cur: bytes as _, rlim_max: bytes as _ };
    // SAFETY: the pointer is valid.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &both) }, 0);
}

fn a_killed_save_leaves_nothing(device: &Device) -> Outcome {
    let save = |folder: &Path| io::save_npy(folder.join("x.npy"), &Tensor::ones(1 << 20, DType::F32, device)?);
    if let Some(folder) = std::env::var_os("KILLED_IN") {
        // The system kills a process whose file passes this size.
        limit(libc::RLIMIT_CORE as _, 0);
        limit(libc::RLIMIT_FSIZE as _, 1 << 20);
        return Ok(save(folder.as_ref())?);
    }
    let folder = tempfile::tempdir()?;
    let done = again_with("KILLED_IN", folder.path().to_str().unwrap())?.output()?;
    assert_eq!(done.status.signal(), Some(libc::SIGXFSZ));
    save(folder.path())?;
    assert_eq!(folder.path().read_dir()?.count(), 1);
    Ok(())
}

fn a_huge_header_under_a_memory_cap(device: &Device) -> Outcome {
    const LEN: usize = 30_000_000;
    let folder = tempfile::tempdir()?;
    let long_shape = format!(r#"{{"x":{{"dtype":"U8","data_offsets":[0,0],"shape":[{}0]}}}}"#, "0,".repeat(LEN / 2));
    let files = [long_shape, format!(r#"{{"x":"{}"}}"#, "\x7f".repeat(LEN))].map(|header| {
        let path = folder.path().join(format!("{}.safetensors", header.len()));
        std::fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
        path
    });
    let Some(size) = optional("cap on memory", status_bytes("VmSize:").ok_or("this is not Linux")) else {
        return Ok(());
    };
    // The first cap just lets the parser start.
    for (times, kinds) in [(18, [ErrorKind::Limit, ErrorKind::Format]), (4, [ErrorKind::OutOfMemory; 2])] {
        limit(libc::RLIMIT_AS as _, size + times * LEN);
        files.iter().zip(kinds).for_each(|(path, kind)| refused(io::load(path, device), kind, "load", ".safetensors"));
    }
    Ok(())
}

fn running_out_of_memory_gives_no_wrong_value(device: &Device) -> Outcome {
    // A cap on the address space does not bound a GPU's memory. `faults::a_full_device` covers the CUDA simulator.
    let size = status_bytes("VmSize:").filter(|_| device.info().kind != DeviceKind::Gpu);
    let Some(size) = optional("cap on this device's memory", size.ok_or("it takes Linux and the host's memory")) else {
        return Ok(());
    };
    const LEN: usize = 12 << 20;
    let mut host = vec![1f32; LEN];
    limit(libc::RLIMIT_AS as _, size + (1200 << 20));

    for uploads in [false, true] {
        let mut kept = Vec::new();
        let error = loop {
            let made =
                if uploads { Tensor::from_slice(&host, LEN, device) } else { Tensor::ones(LEN, DType::F32, device) };
            match made.and_then(|x| Ok((x.sum((), false)?.item::<f32>()?, x))) {
                Ok((sum, x)) => kept.push((assert_eq!(sum, LEN as f32), x).1),
                Err(error) => break error,
            }
            assert!(kept.len() < 40, "the cap holds");
        };
        assert!(error.kind() == ErrorKind::OutOfMemory && kept.len() > 2, "after {} tensors: {error}", kept.len());

        // With all but 8 MiB taken, there is no room to stage a transfer.
        device.release_cache()?;
        let reserve =
            |bytes| Some(Vec::<u8>::new()).and_then(|mut block| block.try_reserve_exact(bytes).ok().map(|()| block));
        let (spare, mut ballast) = (reserve(8 << 20), Vec::with_capacity(4096));
        ballast.extend(std::iter::from_fn(|| reserve(1 << 20)).take(4096));
        drop(spare);
        let outcomes = [kept[0].copy_to_slice(&mut host), kept[1].copy_from_slice(&host)];
        drop(ballast);
        for outcome in outcomes {
            assert_eq!(
                outcome.err().map(|why| why.kind()),
                (device.backend() != Backend::Cpu).then_some(ErrorKind::OutOfMemory)
            );
        }
        kept.truncate(2);
        kept[1].copy_to_slice(&mut host)?;
        assert!(host.iter().all(|&value| value == 1.0), "nothing is lost");
    }
    Ok(())
}

fn ending_while_work_is_queued(device: &Device) -> Outcome {
    if let Ok(pause) = std::env::var("ENDS_AFTER") {
        let x = Tensor::ones(1 << 16, DType::F64, device)?;
        let _queued = (x.expr().pow(&x).tanh().eval()?, x.expr().sin().exp().eval()?, device.ticket()?);
        std::thread::sleep(std::time::Duration::from_millis(pause.parse()?));
        std::process::exit(0);
    }
    for pause in ["0", "10", "30", "60", "100", "200"] {
        let done = again_with("ENDS_AFTER", pause)?.env("MESA_SHADER_CACHE_DISABLE", "true").output()?;
        assert!(done.status.success(), "{done:?}");
    }
    Ok(())
}

fn starting_with_no_runtime_folder(_: &Device) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockstride"));
    let done =
        command.args(["conform", "--device", "wgpu", "--filter", "neg/i32"]).env_remove("XDG_RUNTIME_DIR").output()?;
    let [out, errors] = [&done.stdout, &done.stderr].map(|text| String::from_utf8_lossy(text));
    match done.status.code() {
        Some(0) => assert_eq!(errors, ""),
        code => assert!(code == Some(2) && (out + errors).contains("Set XDG_RUNTIME_DIR"), "{done:?}"),
    }
    Ok(())
}

/// OpenGL's lock gives up after 6 seconds, and this product takes longer there.
fn dropping_tensors_during_a_long_product(device: &Device) -> Outcome {
    device.set_cache_limit(Some(0));
    let side = if device.info().driver.starts_with("gl") { 2560 } else { 1024 };
    let x = Tensor::ones([side, side], DType::F32, device)?;
    let mut others = (0..2000).map(|_| Tensor::ones(9, DType::F32, device)).collect::<Result<Vec<_>, _>>()?;
    device.synchronize()?;
    let product = std::thread::spawn(move || x.matmul(&x)?.amin((), false)?.item::<f32>());
    while !product.is_finished() {
        others.pop();
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(product.join().unwrap()?, side as f32);
    Ok(())
}
