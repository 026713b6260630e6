//! Runs the conformance matrix as one test per suite and device, and tests `lockstride conform` and
//! `conformance::check`.

use std::{
    path::Path,
    process::Command,
    sync::{Arc, OnceLock},
};

use libtest_mimic::{Arguments, Trial};
use lockstride::{Backend, DType, Device, Generator, Tensor, conformance};
use serde_json::{Value, json};

use crate::Outcome;

/// These judge the command, whatever the devices are.
pub const COMMAND: &[crate::Test] = &[
    ("api::conformance::a_failure_is_reported_and_saved", a_failure_is_reported_and_saved),
    ("api::conformance::an_absent_backend_is_no_pass", an_absent_backend_is_no_pass),
    ("api::conformance::reports_compare", reports_compare),
    ("api::conformance::reports_merge", reports_merge),
    ("api::conformance::the_readme_has_the_table_of_the_reports", the_readme_has_the_table_of_the_reports),
    ("api::conformance::releases_compare_op_by_op", releases_compare_op_by_op),
    ("api::conformance::a_failure_that_a_release_saved_replays", a_failure_that_a_release_saved_replays),
    ("api::conformance::bad_arguments", bad_arguments),
];

crate::tests![a_users_matrix_and_the_fuzzer, a_users_function, digests];

/// The exit status, and all that it printed.
fn conform(folder: &Path, arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockstride"));
    command.current_dir(folder).arg("conform");
    for word in arguments.split_whitespace() {
        match word.split_once('=') {
            Some((variable, value)) => command.env(variable, value),
            None => command.arg(word),
        };
    }
    let done = command.output().unwrap();
    (done.status.code().unwrap(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

fn report(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Suites share most of their kernels, so those that are wanted run together, once per device.
pub fn matrix(backend: Backend, is_absent: bool, arguments: &Arguments) -> Vec<Trial> {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let suites: Vec<_> =
        conform(scratch, "--list").1.lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    let mut trials = Vec::new();
    for index in 0..Device::list(backend).map_or(1, |found| found.len()) {
        let name = |suite: &str| format!("{backend}::matrix::device_{index}::{suite}");
        let wanted = suites.iter().filter(|suite| !arguments.is_filtered_out(&Trial::test(name(suite), || Ok(()))));
        let flags = format!("--device {backend}:{index} --suite {}", wanted.cloned().collect::<Vec<_>>().join(","));
        let shared = Arc::new(OnceLock::new());
        for suite in suites.clone() {
            let (flags, shared) = (flags.clone(), Arc::clone(&shared));
            let trial = Trial::test(name(&suite), move || {
                let (report, printed) = shared.get_or_init(|| {
                    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
                    let (status, printed) = conform(scratch, &format!("{flags} --json {}", file.display()));
                    assert!(status < 2, "{printed}");
                    (report(&file), printed)
                });
                let row = report["suites"].as_array().unwrap().iter().find(|row| row["name"] == suite).unwrap();
                let passed = row["results"].as_array().unwrap().iter().all(|cell| cell["passed"] == row["cases"]);
                if passed { Ok(()) } else { Err(format!("in {}:\n{printed}", scratch.display()).into()) }
            });
            trials.push(trial.with_ignored_flag(is_absent));
        }
    }
    trials
}

#[track_caller]
fn assert_says((status, printed): (i32, String), expected: i32, mentions: &[&str]) {
    assert!(status == expected && mentions.iter().all(|text| printed.contains(text)), "{status}: {printed}");
}

fn a_failure_is_reported_and_saved(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let case = |name, last| {
        let steps = json!([{"let": "x", "op": "arange", "dtype": "f32", "end": 2}]);
        json!({"name": name, "steps": steps, "show": ["x"], "expect": {"values": {"x": {"data": [0, last]}}}})
    };
    let hostile = "<script>\"&\u{1b}[2J";
    let file = if cfg!(windows) { "&b.jsonl" } else { "<b>.jsonl" };
    std::fs::write(folder.path().join(file), format!("{}\n{}", case("right", 1.0), case(hostile, 1.0000001)))?;
    let done = conform(folder.path(), &format!("{file} --device cpu --json r.json --html r.html"));
    assert!(!done.1.contains('\u{1b}'));
    assert_says(done, 1, &["1 FAILED", "element [1] is 0x3f800000 (1.0), not 0x3f800001 (1.0000001): 1 ulp apart"]);

    let page = std::fs::read_to_string(folder.path().join("r.html"))?;
    assert!(page.contains("&lt;script&gt;&quot;&amp;") && !page.contains("<script") && !page.contains("<b>"), "{page}");
    let report = report(&folder.path().join("r.json"));
    let cell = &report["suites"][0]["results"][1];
    assert_eq!(
        (&report["format"], &cell["passed"], &cell["findings"][0]["case"]),
        (&json!(2), &json!(1), &json!(hostile))
    );
    assert_says(
        conform(folder.path(), &format!("--device cpu {}", cell["findings"][0]["file"].as_str().unwrap())),
        1,
        &["1 ulp"],
    );
    Ok(())
}

fn an_absent_backend_is_no_pass(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let alone = "WGPU_BACKEND=noop LOCKSTRIDE_NVRTC=absent --suite casts --filter f32/f16";
    assert_says(
        conform(folder.path(), alone),
        0,
        &["skipped: ", "mesa-vulkan-drivers", "Only one device ran, cpu:0", "2 passed, 0 failed, 4 skipped"],
    );
    assert_says(conform(folder.path(), &format!("{alone} --require cuda")), 2, &["cuda is required, and absent"]);
    let step = json!({"let": "x", "op": "full", "dtype": "u8", "shape": [1u64 << 60], "value": 0});
    std::fs::write(folder.path().join("huge.json"), json!({"name": "c", "steps": [step]}).to_string())?;
    assert_says(
        conform(folder.path(), "huge.json --device cpu"),
        2,
        &["Nothing was checked", "cpu is required, and every case"],
    );
    assert_says(conform(folder.path(), &format!("{alone} --device cpu:1")), 2, &["cpu:1 is required, and absent"]);
    Ok(())
}

fn reports_compare(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let run = |flags: &str| conform(folder.path(), &format!("--device cpu --suite invariance {flags}"));
    assert_says(run("--seed 5 --json theirs.json"), 0, &[]);
    assert_says(run("--compare theirs.json"), 0, &["seed 5", "The machines agree on 1 of 1 suites"]);
    assert_says(run("--compare theirs.json --seed 6"), 2, &["the cases differ"]);
    for (pointer, value, status, mentions) in [
        ("/suites/0/results/1/digest", json!("00"), 1, "cpu:0 here differs from cpu:0 there"),
        ("/suites/0/results/1/digest", json!(null), 2, "no device that ran all of it"),
        ("/suites/0/results/1/failed", json!(2), 1, "cpu:0 there failed 2 cases"),
        ("/suites/0/name", json!("other"), 2, "other        cannot be compared: only one side"),
        ("/numerics", json!(99), 2, "meets 99"),
        ("/format", json!(99), 2, "format 99"),
        ("/suites", json!(1), 2, "damaged"),
    ] {
        let mut changed = report(&folder.path().join("theirs.json"));
        *changed.pointer_mut(pointer).unwrap() = value;
        std::fs::write(folder.path().join("changed.json"), changed.to_string())?;
        assert_says(run("--compare changed.json"), status, &[mentions]);
    }
    // As the first release wrote it.
    std::fs::write(folder.path().join("old.json"), include_str!("../../releases/0.1/report-format-1.json"))?;
    assert_says(
        conform(folder.path(), "--device cpu --filter to_dtype/f32/f16/Edges --compare old.json"),
        0,
        &["casts        the same", "release-0.1  cannot be compared: only one side", "agree on 1 of 2"],
    );
    Ok(())
}

fn reports_merge(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (here, path) = (folder.path(), |name| folder.path().join(name));
    let run = "--device cpu --quick --filter sum/";
    assert_says(conform(here, &format!("{run} --json real.json")), 0, &["seed 0, quick"]);
    assert_says(conform(here, &format!("LOCKSTRIDE_EMULATOR=qemu {run} --json emulated.json")), 0, &["under qemu"]);
    // A report tells `--compare` which cases it has.
    assert_says(conform(here, "--device cpu --filter sum/ --compare real.json"), 0, &["The machines agree"]);
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/releases/0.1/report-format-1.json"), path("old.json"))?;
    let edit = |name, change: &dyn Fn(&mut Value)| {
        let mut edited = report(&path("real.json"));
        change(&mut edited);
        std::fs::write(path(name), edited.to_string())
    };
    edit("gpu.json", &|gpu| gpu["devices"][1] = json!({"id": "wgpu:0", "description": "a|<b>\u{1b}", "kind": "gpu"}))?;

    let merged = conform(here, "--merge emulated.json old.json real.json gpu.json --markdown all.md --json all.json");
    assert!(!merged.1.contains('\u{1b}'));
    assert_says(merged, 0, &["4/wgpu:0, 2/cpu:0, 3/cpu:0, 1/cpu:0 have the reference's bits", "simulated: "]);
    let table = std::fs::read_to_string(path("all.md"))?;
    let kinds: Vec<_> = table.lines().skip(2).map(|line| line.split('|').nth(1).unwrap().trim()).collect();
    assert_eq!(kinds, ["real GPU", "real CPU", "real CPU", "simulated"]);
    assert!(table.contains(r"a\|\<b>") && table.matches("not all run").count() == 4, "{table}");
    assert_says(conform(here, "--merge all.json"), 0, &[]);

    // This machine passes by its own reference, whose results are not the others'.
    edit("other.json", &|other| (0..2).for_each(|at| other["suites"][0]["results"][at]["digest"] = json!("0")))?;
    assert_says(conform(here, "--merge real.json other.json"), 1, &["FAILED on 2/cpu:0", "have the digest 0"]);
    // A reference that skipped a case has no digest, and the devices' are still compared.
    edit("deep.json", &|deep| deep["suites"][0]["results"][0]["digest"] = Value::Null)?;
    assert_says(conform(here, "--merge deep.json other.json"), 1, &["have the digest 0"]);
    assert_says(conform(here, "--merge real.json old.json"), 2, &["as another report: real, old."]);
    edit("markup.json", &|markup| markup["suites"][0]["results"][0]["digest"] = json!("<b>"))?;
    assert_says(conform(here, "--merge markup.json --html all.html"), 0, &[]);
    assert!(std::fs::read_to_string(path("all.html"))?.contains("<code>&lt;b&gt;"));
    edit("short.json", &|short| short["suites"][0]["results"] = json!([]))?;
    assert_says(conform(here, "--merge real.json short.json"), 2, &["short.json: the report is damaged"]);
    assert_says(conform(here, "--merge real.json --json real.json"), 2, &["would be overwritten"]);
    Ok(())
}

fn the_readme_has_the_table_of_the_reports(_: &Device) -> Outcome {
    let (root, table) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::NamedTempFile::new()?.into_temp_path());
    let mut reports =
        std::fs::read_dir(root.join("reports"))?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    reports.sort();
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockstride"));
    let done = command.args(["conform", "--markdown"]).arg(&table).arg("--merge").args(reports).output()?;
    assert!(done.status.success(), "{done:?}");
    let [readme, table] = [root.join("README.md"), table.to_path_buf()].map(std::fs::read_to_string);
    let table = table?;
    assert!(readme?.contains(&format!("\n\n{table}\n")), "README.md must have this table:\n{table}");
    Ok(())
}

fn releases_compare_op_by_op(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let run = |flags: &str| conform(folder.path(), &format!("--device cpu --suite release-0.1 {flags}"));
    assert_says(run("--filter neg/,abs/ --json theirs.json"), 0, &[]);
    let mut theirs = report(&folder.path().join("theirs.json"));
    theirs["numerics"] = 99.into();
    std::fs::write(folder.path().join("later.json"), theirs.to_string())?;
    assert_says(run("--filter neg/,abs/ --compare later.json --seed 3"), 0, &["agree on 1 of 1"]);
    *theirs.pointer_mut("/suites/0/ops/1/digests/cpu:0").unwrap() = "00".into();
    std::fs::write(folder.path().join("later.json"), theirs.to_string())?;
    assert_says(run("--filter neg/,sign/,abs/ --compare later.json"), 1, &["these ops differ: neg\n"]);

    // Against numerics version 1, a difference counts unless a correction explains it.
    let both = |flags: &str| conform(folder.path(), &format!("--device cpu --filter var/f32/3x2,sum/f32/3x2 {flags}"));
    assert_says(both("--suite release-0.1 --json frozen.json"), 0, &[]);
    for (numerics, op, status, mentions) in
        [(1, 1, 0, "corrected: var"), (1, 0, 1, "ops differ: sum"), (2, 1, 1, "ops differ: var")]
    {
        let mut theirs = report(&folder.path().join("frozen.json"));
        (theirs["numerics"], theirs["suites"][0]["results"][1]["digest"]) = (numerics.into(), "00".into());
        theirs["suites"][0]["ops"][op]["digests"]["cpu:0"] = "00".into();
        std::fs::write(folder.path().join("old.json"), theirs.to_string())?;
        assert_says(both("--suite release-0.1 --compare old.json"), status, &[mentions]);
    }
    Ok(())
}

fn a_failure_that_a_release_saved_replays(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("old.json"), include_str!("../../releases/0.1/failure.json"))?;
    assert_says(conform(folder.path(), "old.json --device cpu"), 1, &["is 0x3f800000 (1.0), not 0x40000000 (2.0)"]);
    Ok(())
}

fn bad_arguments(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    for (flags, mentions) in [
        ("--suite view", "none of the suites views"),
        ("--filter nothing", "no case has"),
        ("absent.jsonl", "absent.jsonl"),
        ("--matrix absent.mtx", "absent.mtx"),
        ("--json absent/r.json", "no place for a file"),
        ("a.jsonl --json ./a.jsonl", "would be overwritten"),
        ("--fuzz 1 --export a.jsonl", "cannot be used with"),
        ("--device tpu", "none of the backends"),
    ] {
        assert_says(conform(folder.path(), flags), 2, &[mentions]);
    }
    Ok(())
}

fn a_users_matrix_and_the_fuzzer(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    std::fs::write(
        folder.path().join("a.mtx"),
        "%%MatrixMarket matrix coordinate real general\n2 3 2\n1 2 0.1\n2 3 -7\n",
    )?;
    assert_says(
        conform(folder.path(), &format!("--device {} --matrix a.mtx --fuzz 1 --json r.json", device.backend())),
        0,
        &[],
    );
    let report = report(&folder.path().join("r.json"));
    let passed =
        |row: usize| (report["suites"][row]["name"].as_str(), report["suites"][row]["results"][1]["passed"].as_u64());
    assert!(passed(0) == (Some("a.mtx"), Some(4)) && passed(1) > (Some("fuzz"), Some(0)), "{report}");
    Ok(())
}

fn a_users_function(device: &Device) -> Outcome {
    let (devices, random) = ([device.clone()], &mut Generator::new(1));
    let (x, y) = (Tensor::rand([3, 5], DType::F32, random, device)?, Tensor::rand(5, DType::F32, random, device)?);
    let before = x.digest()?;
    let layouts = |function: &dyn Fn(&[Tensor]) -> lockstride::Result<Tensor>, mentions: &str| {
        let findings = conformance::check_on(&devices, &[&x, &y], function).unwrap();
        assert!(findings.to_string().contains(mentions), "{findings}");
        assert_eq!(findings.is_ok(), mentions.starts_with("0 of"), "{findings}");
        findings.differences().iter().map(|difference| difference.layouts.join(" ")).collect::<Vec<_>>()
    };
    assert_eq!(
        layouts(
            &|inputs| inputs[0].add_(&inputs[1]).and_then(|()| inputs[0].sum(0, false)),
            "0 of 29 runs differ, on only"
        ),
        [""; 0]
    );
    let ignores_the_offset =
        layouts(&|inputs| inputs[0].add(inputs[1].as_strided(5, inputs[1].strides()[0].abs(), 0)?), "element [0, 0]");
    assert!(
        ignores_the_offset.contains(&"contiguous contiguous+1".into())
            && !ignores_the_offset.contains(&"reversed contiguous".into())
    );
    assert!(layouts(&|inputs| inputs[0].view(15), "it fails: view").contains(&"padded contiguous".into()));
    let fills_the_gaps = |inputs: &[Tensor]| {
        inputs[1].as_strided(4 * inputs[1].strides()[0].abs() + 1, 1, 0)?.fill_(0).and_then(|()| inputs[0].copy())
    };
    assert!(
        layouts(&fills_the_gaps, "input 1 was written to between its elements").contains(&"contiguous stepped".into())
    );
    assert!(
        layouts(
            &|inputs| Ok(inputs[0].view(15).unwrap_or_else(|_| std::panic::resume_unwind(Box::new("no view")))),
            "it panics: no view"
        )
        .len()
            > 2
    );
    let with_a_captured_tensor =
        |inputs: &[Tensor]| Ok([inputs[0].matmul(&y.to_device(inputs[0].device())?)?, inputs[0].to_device(device)?]);
    assert!(conformance::check_on(&devices, &[&x], with_a_captured_tensor)?.is_ok());
    let findings =
        conformance::check_on(&devices, &[&x], |inputs| inputs[0].fill_(1).and_then(|()| inputs[0].add_(1)))?;
    assert!(findings.skipped().next().unwrap().starts_with("[expanded]"));
    assert!(conformance::check_on(&[], &[&x], |_| Ok(())).is_err());
    assert_eq!(x.digest()?, before.to_string().parse()?);
    Ok(())
}

fn digests(device: &Device) -> Outcome {
    let x = Tensor::arange(6, DType::U8, device)?.view([3, 2])?.transpose(0, 1)?;
    assert_eq!(x.digest()?.to_string(), "f8e98139cd53aa278d85232d8336586af11fb7bb272f6169f19a264e85607099");
    assert_ne!(x.reshape(6)?.digest()?, x.digest()?);
    // Long enough to be read in pieces.
    assert_eq!(
        x.select(1, 1)?.expand([1, 3 << 20, 2])?.digest()?.to_string(),
        "5c635230b0a23a60340f85d61dc9b37b8fa71dc83214a50efcce01f8e71889af"
    );
    Ok(())
}
