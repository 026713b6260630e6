//! Per-group sums over 50 categorical columns, on every backend that this machine has.
//!
//! Column `b` puts each of the `N` rows in one of `K` groups. One-hot encoded, the columns form a sparse
//! batch `G` of shape `[B, N, K]`, and `Gᵀ × x` sums a numeric column `x` within every group at once.

use std::{process::ExitCode, time::Instant};

use lockstride::{Backend, Device, Result, SparseTensor, Tensor};

const B: usize = 50;
const N: usize = 4125;
const K: usize = 100;

/// The table has the categorical columns, then two numeric ones.
const WIDTH: usize = B + 2;

struct Report {
    first_ms: f64,
    repeated_ms: f64,
    digest: u64,
}

fn main() -> ExitCode {
    env_logger::init();
    let table = table();
    println!("group sums of f64, B={B} N={N} K={K}");
    let mut digests = Vec::new();
    for &backend in Backend::ALL {
        let device = match Device::new(backend) {
            Ok(device) => device,
            Err(why) => {
                println!("{backend:<4}  not run. {why}");
                continue;
            }
        };
        match group_sums(&table, &device) {
            Ok(Report { first_ms, repeated_ms, digest }) => {
                let name = &device.info().name;
                println!(
                    "{backend:<4}  digest {digest:016x}  first {first_ms:8.2} ms  repeated {repeated_ms:8.3} ms  {name}"
                );
                digests.push(digest);
            }
            Err(why) => {
                println!("{backend:<4}  failed. {why}");
                return ExitCode::FAILURE;
            }
        }
    }
    if digests.iter().any(|&digest| digest != digests[0]) {
        println!("the results differ");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn group_sums(table: &[f64], device: &Device) -> Result<Report> {
    let entries = || (0..B).flat_map(|b| (0..N).map(move |row| [b as i64, row as i64, table[row * WIDTH + b] as i64]));
    let indices = Tensor::from_slice(&entries().flatten().collect::<Vec<_>>(), [B * N, 3], device)?.transpose(0, 1)?;
    let g = SparseTensor::from_coo(&indices, &Tensor::full(B * N, 1f64, device)?, [B, N, K])?;

    // One column of the table, seen B times: offset, strided and with stride 0. Nothing is copied.
    let x = Tensor::from_slice(table, [N, WIDTH], device)?.narrow(1, B + 1, 1)?.expand((B, -1, -1))?;

    let product = || -> Result<(Tensor, f64)> {
        device.synchronize()?;
        let start = Instant::now();
        let sums = g.transpose(1, 2)?.bmm(&x)?;
        device.synchronize()?;
        Ok((sums, start.elapsed().as_secs_f64() * 1e3))
    };
    // The first product also builds the compressed form and compiles the kernel.
    let (sums, first_ms) = product()?;
    let mut times = (0..11).map(|_| Ok(product()?.1)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(Report { first_ms, repeated_ms: times[times.len() / 2], digest: digest(&sums.to_vec()?) })
}

/// A row-major `[N, WIDTH]` table from a fixed linear congruential sequence.
fn table() -> Vec<f64> {
    let mut state = 1u64;
    let cell = |at: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let uniform = (state >> 11) as f64 / (1u64 << 53) as f64;
        if at % WIDTH < B { (uniform * K as f64).floor() } else { uniform - 0.5 }
    };
    (0..N * WIDTH).map(cell).collect()
}

/// FNV-1a over the bytes of the values.
fn digest(values: &[f64]) -> u64 {
    let bytes = values.iter().flat_map(|value| value.to_le_bytes());
    bytes.fold(0xcbf29ce484222325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3))
}
