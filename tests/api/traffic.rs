//! Tests on the CUDA simulator that the hot kernels move little more memory than they must, and have few bank
//! conflicts.

use std::process::Command;

use lockstride::Device;
use serde_json::{Value, json};

use crate::Outcome;

crate::tests![of_copies_and_sums, of_products];

const SECTOR: f64 = 32.0;
const MOST: f64 = 1.25;

/// Runs `step` on the values that `inputs` make. The kernels of `family` must move about `bytes`.
fn check(device: &Device, inputs: &[&Value], mut step: Value, family: &str, bytes: usize) -> Outcome {
    if crate::common::optional("simulator", device.info().is_simulated.then_some(()).ok_or("the device is real"))
        .is_none()
    {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let [cases, log] = ["cases.jsonl", "traffic.jsonl"].map(|name| folder.path().join(name));
    step["let"] = json!("result");
    let steps = [inputs, &[&step]].concat();
    std::fs::write(&cases, json!({"name": family, "steps": steps}).to_string())?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockstride"));
    let done = command.args(["run", "--backend", "cuda"]).arg(cases).env("CUDA_SIM_TRAFFIC", &log).output()?;
    assert!(done.status.success(), "{done:?}");

    let text = std::fs::read_to_string(log)?;
    let mut launches = text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    launches.retain(|launch| launch["kernel"].as_str().is_some_and(|name| name.starts_with(family)));
    let total = |field: &str| launches.iter().filter_map(|launch| launch[field].as_f64()).sum::<f64>();
    let moved = SECTOR * (total("sectors_loaded") + total("sectors_stored")) / bytes as f64;
    let passes = total("shared_passes").max(1.0) / (total("shared_passes") - total("bank_conflicts")).max(1.0);
    log::info!("{moved:.3} times the bytes and {passes:.3} times the passes: {}", json!(steps));
    assert!((0.9..=MOST).contains(&moved) && passes <= MOST, "{moved}, {passes}: {}\n{text}", json!(steps));
    Ok(())
}

fn sample(name: &str, dtype: &str, shape: &[usize], layout: &str) -> Value {
    json!({"let": name, "op": "sample", "dtype": dtype, "shape": shape, "layout": layout, "seed": 1})
}

fn of_copies_and_sums(device: &Device) -> Outcome {
    for (dtype, size) in [("f32", 4), ("f64", 8)] {
        let bytes = 256 * 1024 * size;
        let [x, y, turned] = [("x", "contiguous"), ("y", "contiguous"), ("y", "transposed")]
            .map(|(name, layout)| sample(name, dtype, &[256, 1024], layout));
        let (copy, add) = (json!({"op": "clone", "x": "y"}), json!({"op": "add", "x": "x", "y": "y"}));
        check(device, &[&y], copy, "map", 2 * bytes)?;
        check(device, &[&turned], json!({"op": "contiguous", "x": "y"}), "transpose", 2 * bytes)?;
        check(device, &[&x, &y], add.clone(), "map", 3 * bytes)?;
        check(device, &[&x, &turned], add, "transpose", 3 * bytes)?;
        for dims in [&[0][..], &[1], &[]] {
            check(device, &[&x], json!({"op": "sum", "x": "x", "dims": dims, "keepdim": false}), "reduce", bytes)?;
        }
        let images = [
            sample("x", dtype, &[2, 64, 16, 16], "contiguous"),
            json!({"let": "y", "op": "permute", "x": "x", "dims": [0, 2, 3, 1]}),
        ];
        check(device, &images.each_ref(), json!({"op": "contiguous", "x": "y"}), "transpose", 2 * 2 * 64 * 256 * size)?;
    }
    Ok(())
}

fn of_products(device: &Device) -> Outcome {
    let (rows, product) = (512, json!({"op": "matmul", "x": "x", "y": "y"}));
    for (lengths, columns) in [
        (&[3, 20, 0, 9][..], 1),
        (&[3, 20, 0, 9], 16),
        (&[3, 20, 0, 9], 64),
        (&[3, 20, 0, 9], 256),
        (&[700, 1, 2, 1], 1),
        (&[700, 1, 2, 1], 16),
        (&[700, 1, 2, 1], 64),
        (&[40, 33], 8),
    ] {
        // So many that no two entries select the same sector.
        let inner = if columns == 1 { 1 << 18 } else { 4096 };
        let x = json!({"let": "x", "op": "sparse_sample", "dtype": "f32", "shape": [rows, inner], "lengths": lengths, "seed": 2});
        // With no cache, each entry must fetch the dense row that it selects, and a fetch is at least a sector.
        let (entries, row) = (rows / lengths.len() * lengths.iter().sum::<usize>(), 4 * columns);
        let bytes = entries * (8 + row.max(SECTOR as usize)) + rows * (4 + row);
        check(device, &[&x, &sample("y", "f32", &[inner, columns], "contiguous")], product.clone(), "sparse", bytes)?;
    }
    // Each tile of 128 × 128 results must fetch its rows and its columns.
    for layout in ["contiguous", "transposed"] {
        let [x, y] = ["x", "y"].map(|name| sample(name, "f32", &[128, 128], layout));
        check(device, &[&x, &y], product.clone(), "matmul_tiled", 4 * (2 * 128 * 128 + 128 * 128))?;
    }
    Ok(())
}
