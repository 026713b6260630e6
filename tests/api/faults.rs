//! Tests failures of the machine: each must give a clear error, and leave usable whatever can still work. Each test
//! runs in its own process.

use std::{
    fs,
    process::{Command, Stdio},
};

use lockstride::{Backend, DType, Device, ErrorKind as Kind, Tensor, kernel::Kernel};
use serde_json::{Value, json};

use crate::{Outcome, errors::refused};

pub const ON_THE_CPU: &[crate::Test] = &[
    ("api::faults::a_closed_or_full_output", a_closed_or_full_output),
    ("api::faults::a_cap_on_the_hosts_memory", a_cap_on_the_hosts_memory),
    ("api::faults::bytes_past_32_bits", bytes_past_32_bits),
];

pub const ON_CUDA: &[crate::Test] = &[
    ("api::faults::a_sticky_error", a_sticky_error),
    ("api::faults::a_full_device", a_full_device),
    ("api::faults::a_gpu_that_shares_the_hosts_memory", a_gpu_that_shares_the_hosts_memory),
    ("api::faults::a_cache_that_cannot_be_used", a_cache_that_cannot_be_used),
];

const BINARY: &str = env!("CARGO_BIN_EXE_lockstride");

/// Runs each list of steps as a case that shows `y`, and gives the lines printed.
fn run(command: &mut Command, device: &str, cases: &[Value]) -> Result<Vec<Value>, std::io::Error> {
    let file = tempfile::NamedTempFile::new()?;
    let lines = cases.iter().map(|steps| format!("{}\n", json!({"name": "c", "steps": steps, "show": ["y"]})));
    fs::write(&file, lines.collect::<String>())?;
    let done = command.args(["run", "--device", device]).arg(file.path()).output()?;
    assert!(matches!(done.status.code(), Some(0 | 1)), "{done:?}");
    Ok(serde_json::Deserializer::from_slice(&done.stdout).into_iter().collect::<Result<_, _>>()?)
}

fn small() -> Value {
    json!([{"let": "y", "op": "arange", "dtype": "i32", "end": 2}])
}

fn a_closed_or_full_output(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("c.json"), json!({"name": "c", "steps": []}).to_string())?;
    let commands = ["run c.json", "run absent", "conform --device cpu --filter neg/i32", "bench --list", "devices"];
    for flags in commands {
        let start = |out: Stdio, errors: Stdio| {
            Command::new(BINARY).current_dir(&folder).args(flags.split(' ')).stdout(out).stderr(errors).output()
        };
        let closed = || std::io::pipe().map(|(_, writer)| Stdio::from(writer));
        assert_eq!(start(closed()?, closed()?)?.status.code(), Some(2), "{flags}");
        if let Ok(full) = fs::File::options().write(true).open("/dev/full") {
            let done = start(full.into(), Stdio::piped())?;
            let (message, cause) =
                (String::from_utf8(done.stderr)?, if flags == "run absent" { "absent" } else { "No space" });
            assert!(done.status.code() == Some(2) && message.contains(cause), "{flags}: {message}");
        }
    }
    Ok(())
}

fn a_cap_on_the_hosts_memory(_: &Device) -> Outcome {
    if crate::common::optional("ulimit", cfg!(target_os = "linux").then_some(()).ok_or("this is not Linux")).is_none() {
        return Ok(());
    }
    const MANY: u64 = 1 << 30;
    let of_many = |last: Value| {
        json!([
            {"let": "one", "op": "full", "dtype": "i64", "shape": [1], "value": 1},
            {"let": "x", "op": "expand", "x": "one", "shape": [MANY]},
            last,
        ])
    };
    let mut cases: Vec<_> = ["contiguous", "unique", "nonzero", "to_sparse"]
        .map(|op| of_many(json!({"let": "y", "op": op, "x": "x"})))
        .into();
    cases.extend(["sort", "cumsum", "unsqueeze"].map(|op| of_many(json!({"let": "y", "op": op, "x": "x", "dim": 0}))));
    cases.push(of_many(json!({"let": "y", "op": "index_select", "x": "x", "dim": 0, "index": "x"})));
    cases.push(json!([{"let": "y", "op": "sample", "dtype": "f32", "shape": [MANY], "seed": 0}]));
    cases.push(small());

    let mut command = Command::new("sh");
    command
        .args(["-c", "ulimit -v 700000 && ulimit -t 60 && exec \"$@\"", "sh", BINARY])
        .env("LOCKSTRIDE_THREADS", "2");
    let lines = run(&mut command, "cpu", &cases)?;
    let (last, large) = lines.split_last().unwrap();
    assert!(
        large.len() == cases.len() - 1 && large.iter().all(|line| line["error"]["kind"] == "out_of_memory"),
        "{lines:?}"
    );
    assert_eq!(last["values"]["y"]["data"], json!([0, 1]));
    Ok(())
}

fn bytes_past_32_bits(device: &Device) -> Outcome {
    const FAR: usize = (1 << 32) + 5;
    let Some(x) = crate::common::optional("4 GiB of memory", Tensor::ones([2, FAR / 2 + 4], DType::U8, device)) else {
        return Ok(());
    };
    let flat = x.view(-1)?;
    flat.select(0, FAR)?.fill_(8)?;
    flat.add_(1)?;
    assert_eq!(flat.narrow(0, FAR - 1, 3)?.to_vec::<u8>()?, [2, 9, 2]);
    assert_eq!(x.sum((), false)?.item::<i64>()?, 2 * x.numel() as i64 + 7);
    assert_eq!(
        flat.slice(0, None, None, -1)?.narrow(0, 0, 99)?.argmax(0, false)?.item::<i64>()?,
        (x.numel() - 1 - FAR) as i64
    );
    assert_eq!(flat.gather(0, &Tensor::full(1, FAR as i64, device)?)?.to_vec::<u8>()?, [9]);
    refused(flat.sort(0, false), Kind::Limit, "sort", "2147483647");
    refused(flat.nonzero(), Kind::Limit, "nonzero", "2147483647");
    Ok(())
}

fn a_sticky_error(device: &Device) -> Outcome {
    let builder = Kernel::builder("stray").output("y", DType::F32, 1);
    // SAFETY: this is not safe, on purpose. The address is mapped on no device, and the process is this test's own.
    let stray = unsafe { builder.cuda("y.data[1ll << 36] = 1;") }.build()?;
    let (x, cpu) = (Tensor::ones(4, DType::F32, device)?, Device::new(Backend::Cpu)?);
    let kept = x.to_device(&cpu)?;
    let first = stray.launch(1, &[&x]).and_then(|()| device.synchronize());
    for error in [first.unwrap_err(), x.to_vec::<f32>().unwrap_err(), kept.to_device(device).unwrap_err()] {
        let message = error.to_string();
        assert!(
            error.kind() == Kind::Driver && message.contains("ILLEGAL_ADDRESS") && message.contains("restart"),
            "{message}"
        );
    }
    drop(x);
    assert_eq!(kept.sum((), false)?.item::<f32>()?, 4.0);
    Ok(())
}

fn a_full_device(device: &Device) -> Outcome {
    if crate::common::optional("simulator", device.info().is_simulated.then_some(()).ok_or("the device is real"))
        .is_none()
    {
        return Ok(());
    }
    // The first is cached when its case ends, and must yield to the third.
    let of = |bytes: usize| {
        json!([
            {"let": "x", "op": "sample", "dtype": "i64", "shape": [bytes / 8], "seed": 0},
            {"let": "y", "op": "narrow", "x": "x", "dim": 0, "start": 0, "length": 1},
        ])
    };
    let mut command = Command::new(BINARY);
    command.env("CUDA_SIM_MEMORY", "1000000").env_remove("LOCKSTRIDE_MEMORY_CACHE");
    let lines = run(&mut command, "cuda", &[of(500_000), of(1_000_008), of(800_000)])?;
    let kinds: Vec<_> = lines.iter().map(|line| line["error"]["kind"].as_str()).collect();
    assert_eq!(kinds, [None, Some("out_of_memory"), None], "{lines:?}");
    Ok(())
}

/// The simulated sm_87 and sm_110 are Tegra parts. sm_103 is not, and cannot load the machine code of sm_101, which is.
fn a_gpu_that_shares_the_hosts_memory(device: &Device) -> Outcome {
    if let Ok(architecture) = std::env::var("EXPECTED_ARCH") {
        assert_eq!(device.cache_limit(), (architecture != "103").then_some(1 << 30));
        assert_eq!(Tensor::ones(3, DType::I32, device)?.sum((), false)?.item::<i64>()?, 3);
    } else if crate::common::optional("simulator", device.info().is_simulated.then_some(()).ok_or("the device is real"))
        .is_some()
    {
        for architecture in ["87", "103", "110"] {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(std::env::args().skip(1)).env_remove("LOCKSTRIDE_MEMORY_CACHE");
            let done = command.envs(["CUDA_SIM_ARCH", "EXPECTED_ARCH"].map(|name| (name, architecture))).output()?;
            assert!(done.status.success(), "{done:?}");
        }
    }
    Ok(())
}

fn a_cache_that_cannot_be_used(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let works = |cache: &std::path::Path| {
        let lines = run(Command::new(BINARY).env("LOCKSTRIDE_CACHE", cache), "cuda", &[small()]).unwrap();
        assert_eq!(lines[0]["values"]["y"]["data"], json!([0, 1]));
    };
    works(folder.path());
    let entry = fs::read_dir(folder.path().join("cuda"))?.next().unwrap()?.path();
    let whole = fs::read(&entry)?;
    fs::write(&entry, &whole[..whole.len() / 2])?;
    works(folder.path());
    assert_eq!(fs::read(&entry)?, whole);
    // No folder can be made inside a file, even by root.
    works(&entry);
    Ok(())
}
