//! Tests of the `lockstride` command.

use std::{path::Path, process::Command};

use lockstride::{Backend, DType, Device};
use serde_json::{Value, json};

use crate::Outcome;

crate::tests![
    devices_lists_it,
    run_prints_layouts_and_exact_data,
    a_failed_step_ends_only_its_case,
    files_and_times,
    fatal_errors
];

pub const ON_THE_CPU: &[crate::Test] =
    &[("api::cli::a_variable_caps_the_instruction_set", a_variable_caps_the_instruction_set)];

fn lockstride() -> Command {
    Command::new(env!("CARGO_BIN_EXE_lockstride"))
}

/// The exit status, the lines printed, and standard error.
fn run(device: &Device, folder: &Path, cases: &str, flags: &[&str]) -> (i32, Vec<Value>, String) {
    let file = folder.join("cases.jsonl");
    std::fs::write(&file, cases).unwrap();
    let done = lockstride()
        .arg("run")
        .arg(file)
        .args(["--backend", &device.backend().to_string()])
        .args(flags)
        .output()
        .unwrap();
    let lines =
        String::from_utf8(done.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    (done.status.code().unwrap(), lines, String::from_utf8(done.stderr).unwrap())
}

fn devices_lists_it(device: &Device) -> Outcome {
    let listing = String::from_utf8(lockstride().arg("devices").output()?.stdout)?;
    let line =
        listing.lines().find(|line| line.starts_with(&format!("{}:0", device.backend()))).ok_or(listing.clone())?;
    assert!(
        line.contains(&device.info().name) && line.contains(&format!("f32 {}", device.arithmetic(DType::F32))),
        "{line}"
    );
    let best = Device::best()?;
    let done = lockstride().args(["conform", "--device", "best", "--filter", "flatten/f32"]).output()?;
    assert!(String::from_utf8(done.stdout)?.contains(&format!("Only one device ran, {}:", best.backend())));
    Ok(())
}

fn a_variable_caps_the_instruction_set(_: &Device) -> Outcome {
    let devices = |cap: &str| {
        let done = lockstride().arg("devices").env("LOCKSTRIDE_SIMD", cap).output().unwrap();
        String::from_utf8([done.stdout, done.stderr].concat()).unwrap()
    };
    assert!(devices("baseline").contains("threads, baseline"));
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        assert!(devices("avx2").contains("threads, avx2") && devices("").contains("threads, avx"));
    }
    assert!(devices("mmx").contains("LOCKSTRIDE_SIMD: \"mmx\" is none of baseline"), "{}", devices("mmx"));
    Ok(())
}

fn run_prints_layouts_and_exact_data(device: &Device) -> Outcome {
    let case = json!({"name": "c", "show": ["y", "z", "n"], "steps": [
        {"let": "x", "op": "tensor", "dtype": "f32", "shape": [2, 3], "data": [0.1, -0.0, "nan", "inf", "-inf", 7.038530691851209e-26]},
        {"let": "y", "op": "transpose", "x": "x", "dim0": 0, "dim1": 1},
        {"let": "z", "op": "reshape", "x": "y", "shape": [-1]},
        {"let": "n", "op": "full", "dtype": "i64", "shape": [], "value": 9007199254740993i64},
    ]});
    let (status, lines, _) = run(device, tempfile::tempdir()?.path(), &format!("\u{feff}{case:#}"), &[]);
    let values = &lines[0]["values"];
    // The last number's shortest f32 digits would read back, through f64, as its neighbour.
    let y = r#"{"dtype":"f32","shape":[3,2],"strides":[1,3],"offset":0,"contiguous":false,"storage":"x","data":[0.1,"inf",-0.0,"-inf","nan",7.038530691851209e-26]}"#;
    assert_eq!((status, values["y"].to_string()), (0, y.into()));
    assert_eq!((&values["z"]["storage"], &values["n"]["data"]), (&json!("z"), &json!([9007199254740993i64])));
    Ok(())
}

fn a_failed_step_ends_only_its_case(device: &Device) -> Outcome {
    let steps = [
        (json!({"let": "y", "op": "view", "x": "x", "shape": [4]}), "view"),
        (json!({"let": "y", "op": "conjure", "x": "x"}), "case"),
        (json!({"let": "y", "op": "view", "x": "x"}), "case"),
        (json!({"let": "y", "op": "clone", "x": "absent"}), "case"),
        (json!({"let": "y", "op": "slice", "x": "x", "dim": 0, "stop": 1}), "case"),
        (json!({"op": "add_", "x": "a", "y": "x"}), "shape"),
        (json!({"let": "../y", "op": "clone", "x": "x"}), "case"),
        (json!({"let": "y", "op": "full", "dtype": "i32", "shape": [1], "value": 0.5}), "dtype"),
    ];
    let case = |step: &Value| {
        let base = json!({"let": "a", "op": "arange", "dtype": "f32", "end": 4});
        let transposed =
            json!({"let": "x", "op": "as_strided", "x": "a", "shape": [2, 2], "strides": [1, 2], "offset": 0});
        format!("{}\n", json!({"name": "c", "steps": [base, transposed, step], "show": ["y"]}))
    };
    let last = case(&json!({"let": "y", "op": "contiguous", "x": "x"}));
    let cases: String = steps.iter().map(|(step, _)| case(step)).chain([last]).collect();
    let (status, lines, _) = run(device, tempfile::tempdir()?.path(), &cases, &[]);
    assert_eq!((status, &lines[steps.len()]["values"]["y"]["data"]), (1, &json!([0.0, 2.0, 1.0, 3.0])));
    for (line, (_, kind)) in lines.iter().zip(steps) {
        assert_eq!((&line["error"]["step"], &line["error"]["kind"]), (&json!(2), &json!(kind)), "{line}");
    }
    Ok(())
}

fn files_and_times(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("a.mtx"), "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 3\n")?;
    let case = json!({"name": "c", "show": ["y"], "steps": [
        {"let": "a", "op": "load", "path": "a.mtx", "dtype": "f32"},
        {"let": "x", "op": "arange", "dtype": "f32", "end": 2},
        {"let": "y", "op": "matmul", "x": "a", "y": "x", "time": 2},
    ]});
    let saved = folder.path().join("out");
    let (status, lines, _) = run(device, folder.path(), &case.to_string(), &["--save", saved.to_str().unwrap()]);
    assert!(status == 0 && lines[0]["seconds"]["y"].is_f64() && lines[0]["values"]["y"]["data"].is_null());
    assert_eq!(lines[0]["values"]["y"]["file"], saved.join("0-y.npy").to_str().unwrap());
    assert_eq!(lockstride::io::load(saved.join("0-y.npy"), device)?.into_dense()?.to_vec::<f32>()?, [3., 0.]);
    Ok(())
}

fn fatal_errors(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let good = r#"{"name": "c", "steps": []}"#;
    for (cases, flags, mentions) in [
        (&format!("{good}\n{{oops")[..], &[][..], "line 2"),
        ("", &[], "no case"),
        ("{\"name\": NaN}", &[], "as strings"),
        (good, &["--device", "cpu:1"], "cannot be used multiple times"),
    ] {
        let (status, lines, message) = run(device, folder.path(), cases, flags);
        assert!(status == 2 && lines.is_empty() && message.contains(mentions), "{status}: {message}");
    }

    let absent = format!("{}:99", device.backend());
    let done = lockstride().arg("run").arg(folder.path().join("cases.jsonl")).args(["--device", &absent]).output()?;
    assert!(done.status.code() == Some(2) && String::from_utf8(done.stderr)?.contains(&absent));

    // With its driver hidden, a backend says what to install, and no other stands in.
    let (variable, advice) = match device.backend() {
        Backend::Wgpu => ("WGPU_BACKEND", "mesa-vulkan-drivers"),
        Backend::Cuda => ("LOCKSTRIDE_NVRTC", "LOCKSTRIDE_NVRTC=noop is not a usable NVRTC"),
        _ => return Ok(()),
    };
    let (file, backend) = (folder.path().join("cases.jsonl"), device.backend().to_string());
    let done = lockstride().arg("run").arg(file).args(["--backend", &backend]).env(variable, "noop").output()?;
    assert!(done.status.code() == Some(2) && String::from_utf8(done.stderr)?.contains(advice));
    Ok(())
}
