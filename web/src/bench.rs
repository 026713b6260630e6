//! Times some of the command's benchmarks on each device.

#![allow(dead_code, reason = "the command uses more of its workloads")]

#[path = "../../src/bin/lockstride/command/bench/dense.rs"]
mod dense;
#[path = "../../src/bin/lockstride/command/bench/graphs.rs"]
mod graphs;
#[path = "../../src/bin/lockstride/command/bench/layers.rs"]
mod layers;
#[path = "../../src/bin/lockstride/command/bench/products.rs"]
mod products;
#[path = "../../src/bin/lockstride/command/bench/sparse.rs"]
mod sparse;
#[path = "../../src/bin/lockstride/command/bench/workload.rs"]
mod workload;

use std::time::Duration;

use lockstride::{Device, Result, conformance::internal::unblocked};
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;
use web_time::Instant;

pub use self::workload::Call;
use self::workload::{Problem, Workload};
use crate::{command::Fatal, devices, tell};

/// These workloads do not wait in the middle of a call.
const NAMES: [&str; 10] = [
    "group-sums/41250",
    "product/power-law/1",
    "product/power-law/64",
    "matmul/square",
    "matmul/vector",
    "copy/transposed",
    "add/packed",
    "sum/rows",
    "softmax/512",
    "layer-norm",
];

/// The shortest batch of calls that is timed. Browsers coarsen their clocks, some to a millisecond.
const BATCH: Duration = Duration::from_millis(40);
const BATCHES: usize = 3;

/// Times each workload on each device.
#[wasm_bindgen]
pub async fn bench(is_small: bool) {
    let all = [sparse::workloads, products::workloads, dense::workloads, layers::workloads].map(|list| list(is_small));
    for name in NAMES {
        let workload = all.iter().flatten().find(|workload| workload.name == name).expect("the command has it");
        let timings = run(workload).await.unwrap_or_else(|why| json!(why.to_string()));
        tell(&json!({"type": "bench", "name": name, "timings": timings}));
    }
}

async fn run(workload: &Workload) -> Result<Value, Fatal> {
    let Problem { inputs, stage, .. } = (workload.make)()?;
    let stage =
        |device: &Device| stage(inputs.iter().map(|(_, input)| input.to_device(device)).collect::<Result<_>>()?);
    Ok(timings(&stage).await?)
}

/// On each device, stages a call, and gives the digest of its result and the median time of a call after the first.
pub async fn timings(stage: &dyn Fn(&Device) -> Result<Call>) -> Result<Value> {
    let mut all = Vec::new();
    for device in devices().await {
        let first = |device: &Device| stage(device).and_then(|call| Ok((call()?.digest()?, call)));
        let (digest, call) = unblocked(&device, first).await?;
        // Some browsers learn late that work is done, so a batch must also dwarf a wait for no work.
        let start = Instant::now();
        device.synchronize_async().await?;
        let shortest = BATCH.max(8 * start.elapsed());
        let (mut calls, mut times) = (1, Vec::new());
        while times.len() < BATCHES {
            let start = Instant::now();
            (0..calls).try_for_each(|_| call().map(drop))?;
            device.synchronize_async().await?;
            let time = start.elapsed();
            if time < shortest { calls *= 2 } else { times.push(time / calls) }
        }
        times.sort();
        let seconds = times[BATCHES / 2].as_secs_f64();
        all.push(json!({"backend": device.backend().to_string(), "seconds": seconds, "digest": digest.to_string()}));
    }
    Ok(all.into())
}
