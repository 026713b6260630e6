//! Tests of `lockstride bench`. None depends on how long anything takes.

use std::{collections::HashMap, path::Path, process::Command};

use lockstride::{DType, Device, Tensor, io};
use serde_json::Value;

use crate::Outcome;

crate::tests![every_workload_checks_out_and_a_simulator_is_not_timed, only_a_simulator_counts, tiles_change_no_bit];

pub const ON_THE_CPU: &[crate::Test] = &[
    ("api::bench::writes_its_files", writes_its_files),
    ("api::bench::compares_with_format_1", compares_with_format_1),
    ("api::bench::refuses_bad_input", refuses_bad_input),
    ("api::bench::jobs_take_files", jobs_take_files),
];

const FORMAT_1: &str = include_str!("../../releases/0.1/bench-format-1.json");
const MATRIX: &str = "%%MatrixMarket matrix coordinate real general\n2 3 2\n1 3 0.5\n2 1 -2\n";

/// The exit status, and all that it printed.
fn bench(folder: &Path, flags: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockstride"));
    let done = command.current_dir(folder).arg("bench").args(flags.split(' ')).output().unwrap();
    (done.status.code().unwrap(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

fn every_workload_checks_out_and_a_simulator_is_not_timed(device: &Device) -> Outcome {
    let (here, chosen) = (Path::new("."), format!("--small --device {}", device.backend()));
    let (status, verdicts) = bench(here, &format!("{chosen} --check-only"));
    let names = bench(here, "--list").1;
    let passed: Vec<_> = verdicts.lines().filter_map(|line| Some(line.strip_suffix(" ok")?.trim())).collect();
    assert!(status == 0 && passed.len() > 20 && passed == names.lines().collect::<Vec<_>>(), "{verdicts}");

    let (status, table) = bench(here, &format!("{chosen} --only copy/packed --seconds 0"));
    match device.info().is_simulated {
        true => assert!(status == 2 && table.contains("is a simulator") && !table.contains("GB/s"), "{table}"),
        false => assert!(status == 0 && table.contains("\ncopy/packed ") && table.contains("Of copy"), "{table}"),
    }
    Ok(())
}

fn only_a_simulator_counts(device: &Device) -> Outcome {
    let counts = |flags: &str| bench(Path::new("."), &format!("--counts --device {} {flags}", device.backend()));
    let (status, table) = counts("--small --filter copy/packed,index-add,sort,softmax/2048,cumsum,matmul/vector");
    if !device.info().is_simulated {
        assert!(status == 2 && table.contains("only the CUDA simulator counts"), "{table}");
        return Ok(());
    }
    assert!(status == 0 && table.contains("ESTIMATE"), "{table}");
    let row = |table: &str, name: &str| -> Vec<f64> {
        let line = table.lines().find(|line| line.split_whitespace().next() == Some(name)).unwrap();
        line.split_whitespace().skip(1).map(|cell| cell.trim_end_matches('%').parse().unwrap()).collect()
    };
    // One launch of one kernel with no wait, which moves 96² numbers twice in sectors of 8.
    let &[1.0, 1.0, 0.0, _, _, 2304.0, 1.0, ..] = &row(&table, "copy/packed")[..] else { panic!("{table}") };
    assert!(row(&table, "index-add")[2] > 0.0 && row(&table, "index-add/prepared")[2] == 0.0, "{table}");
    for kernel in ["radix_count", "radix_scatter", "rows", "scan_tiled", "matmul_thin"] {
        assert!(row(&table, kernel)[6] <= if kernel == "radix_scatter" { 2.0 } else { 1.25 }, "{kernel}: {table}");
    }
    for (name, kernel) in [("product/power-law/1", "sparse_stream"), ("product/power-law/64", "sparse_columns")] {
        let table = counts(&format!("--only {name}")).1;
        assert!(row(&table, kernel)[4] >= 70.0, "too few threads work: {table}");
    }
    Ok(())
}

fn tiles_change_no_bit(device: &Device) -> Outcome {
    let conform = |tiles| {
        let (mut command, backend) = (Command::new(env!("CARGO_BIN_EXE_lockstride")), device.backend().to_string());
        let cases =
            "dense/f32/129x9x130/Ordinary/fused-false,dense/f32/1x1100,sparse/f32/1x75,sparse/f32/3x15,clone/f32";
        command.args(["conform", "--device", &backend, "--filter", cases]).env("LOCKSTRIDE_TILES", tiles).output()
    };
    for tiles in ["patch=4,thin=32,sparse=1,stream=1,run=1", "thin=256,sparse=20,stream=7,run=2"] {
        let done = conform(tiles)?;
        assert!(done.status.success(), "{done:?}");
    }
    for (tiles, cause) in [("patch=9", "from 4 to 8"), ("size=4", "\"size\"")] {
        let done = conform(tiles)?;
        let is_refused = !done.status.success() && format!("{done:?}").contains(&cause.escape_debug().to_string());
        assert_eq!(is_refused, device.backend() != lockstride::Backend::Cpu, "{done:?}");
    }
    Ok(())
}

fn writes_its_files(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let read = |name| std::fs::read_to_string(folder.path().join(name));
    std::fs::write(folder.path().join("a<b.mtx"), MATRIX)?;
    let flags = "--small --device cpu --seconds 0 --matrix a<b.mtx --only product/a<b/16";
    let (status, table) = bench(folder.path(), &format!("{flags} --json r.json --svg r.svg --export r.safetensors"));
    assert_eq!(status, 0, "{table}");

    let report: Value = serde_json::from_str(&read("r.json")?)?;
    let (row, call) = (&report["workloads"][0], &report["workloads"][0]["timing"]["call"]);
    assert!(report["format"] == 1 && row["name"] == "product/a<b/16" && call["samples"] == 5, "{report}");
    // Two entries, two rows' starts, 3 × 16 factors and 2 × 16 results.
    assert_eq!(row["bytes"], 2 * 8 + 2 * 4 + 4 * (3 + 2) * 16);
    assert!(["lower_quartile", "median", "upper_quartile"].map(|field| call[field].as_f64().unwrap()).is_sorted());
    assert!(read("r.svg")?.contains(">product/a&lt;b/16</text><rect "));

    let exported: HashMap<_, _> = io::load_all(folder.path().join("r.safetensors"), device)?.into_iter().collect();
    assert_eq!(
        exported["result"].select(0, 0)?.to_vec::<f32>()?,
        exported["x"].select(0, 2)?.mul(0.5)?.to_vec::<f32>()?
    );
    assert_eq!(row["digest"], exported["result"].digest()?.to_string());
    assert!(bench(folder.path(), "--compare r.json r.json").1.contains("1.00×  within the spread\n"));
    Ok(())
}

fn compares_with_format_1(_: &Device) -> Outcome {
    let (folder, mut new) = (tempfile::tempdir()?, serde_json::from_str::<Value>(FORMAT_1)?);
    for (row, factor) in [(0, 0.25), (1, 2.0)] {
        for field in ["lower_quartile", "median", "upper_quartile"] {
            let time = &mut new["workloads"][row]["timing"]["call"][field];
            *time = (factor * time.as_f64().unwrap()).into();
        }
    }
    new["workloads"][1]["digest"] = "0".into();
    new["workloads"][2]["name"] = "other".into();
    std::fs::write(folder.path().join("old.json"), FORMAT_1)?;
    std::fs::write(folder.path().join("new.json"), new.to_string())?;
    let (status, table) = bench(folder.path(), "--compare old.json new.json");
    let parts = ["4.00×  faster\n", "0.50×  slower, and the results differ\n", "absent", "speeds is 1.41×"];
    assert!(status == 0 && parts.iter().all(|part| table.contains(part)), "{table}");
    Ok(())
}

fn jobs_take_files(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let check = |flags: &str| bench(folder.path(), &format!("--device cpu --check-only --filter /mine {flags}"));
    // The first step solves this system exactly.
    std::fs::write(folder.path().join("mine.mtx"), "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 2\n")?;
    assert_eq!(check("--system mine.mtx").0, 0);

    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::I64, device);
    for (labels, status, mentions) in [(&[3][..], 0, " ok"), (&[], 1, "\"labels\" in mine.npz has the shape []")] {
        let arrays = [zeros(&[3, 2])?, zeros(labels)?, zeros(&[2, 1])?, zeros(&[1])?];
        io::save_npz(
            folder.path().join("mine.npz"),
            ["features", "labels", "edges", "train"].into_iter().zip(&arrays),
        )?;
        let (found, printed) = check("--graph mine.npz");
        assert!(found == status && printed.contains(mentions), "{found}: {printed}");
    }
    assert!(check("--model mine.npz").1.contains("mine.npz has no array \"wte.weight\""));
    Ok(())
}

fn refuses_bad_input(_: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let files = [
        ("m.mtx", MATRIX.into()),
        ("cut.mtx", MATRIX.replace("2 1 -2\n", "")),
        ("old.json", FORMAT_1.into()),
        ("later.json", FORMAT_1.replace("\"format\": 1", "\"format\": 2")),
        ("small.json", FORMAT_1.replace("\"small\": false", "\"small\": true")),
    ];
    files.iter().try_for_each(|(name, text)| std::fs::write(folder.path().join(name), text))?;
    for (flags, cause) in [
        ("--filter nothing", "no workload"),
        ("--seconds nan", "from 0 to 3600"),
        ("--device cpu:7", "7"),
        ("--matrix cut.mtx", "cut.mtx"),
        ("--matrix m.mtx --matrix m.mtx", "same name"),
        ("--matrix m.mtx --json m.mtx", "m.mtx"),
        ("--json absent/r.json", "absent"),
        ("--compare old.json m.mtx", "m.mtx"),
        ("--compare old.json later.json", "format 2"),
        ("--compare old.json small.json", "--small"),
    ] {
        let (status, message) = bench(folder.path(), flags);
        assert!(status == 2 && message.contains(cause), "{flags}: {message}");
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("m.mtx"))?, MATRIX);
    Ok(())
}
