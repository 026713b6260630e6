//! Per-group sums over many categorical columns, with the whole job on the device.
//!
//! ```sh
//! cargo run --release --example group_sums                  # 4,125 random rows, on every backend that is present
//! cargo run --release --example group_sums 1000000 cpu      # so many rows, on one backend
//! cargo run --release --example group_sums census.csv       # your own table
//! ```
//!
//! Built with `--features mpi`, it also runs under `mpiexec`, on the CPU or the given backend.
//!
//! A table has `B` categorical columns and then numeric ones. `unique_all` numbers the `K` categories, and their
//! one-hot encoding is a sparse batch `G` of shape `[B, N, K]`. `Gᵀ × x` then sums every numeric column within every
//! group at once.

#[path = "../common/mod.rs"]
mod common;
mod sharded;
mod table;

use std::{error::Error, process::ExitCode, time::Instant};

use lockstride::{Backend, DType, Device, Digest, Result, SparseTensor, Tensor, Unique};
use table::Table;

fn main() -> ExitCode {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has started. Mesa's layer for choosing a display's GPU would print complaints.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    env_logger::init();
    run().inspect_err(|why| eprintln!("{why}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let source = arguments.next().unwrap_or("4125".into());
    let read = || {
        source.parse().map_or_else(
            |_| Table::read(&source).map_err(|why| format!("{source}: {why}")),
            |rows| Ok(Table::random(rows)),
        )
    };
    let backend = arguments.next();
    let open = || Device::new(backend.as_ref().map_or(Ok(Backend::Cpu), |backend| backend.parse())?);
    if let Some(group) = common::processes(open)? {
        return group.together(|| Ok(sharded::report(&read()?, &group)?));
    }
    let table = read()?;
    let devices = match backend {
        Some(_) => vec![open()?],
        None => Backend::ALL
            .iter()
            .filter_map(|&backend| {
                Device::new(backend).inspect_err(|why| println!("{backend:<4}  not run. {why}")).ok()
            })
            .collect(),
    };
    let digests =
        devices.iter().enumerate().map(|(at, device)| report(&table, device, at == 0)).collect::<Result<Vec<_>>>()?;
    if digests.iter().any(|digest| *digest != digests[0]) {
        return Err("the results differ".into());
    }
    Ok(())
}

/// Returns the `K` categories, and `Gᵀ`.
fn groups(categorical: &Tensor) -> Result<(Tensor, SparseTensor)> {
    let Unique { values, inverse, .. } = categorical.unique_all()?;
    let one_hot = SparseTensor::one_hot(&inverse.transpose(0, 1)?, values.numel(), DType::F64)?;
    Ok((values, one_hot.transpose(1, 2)?))
}

fn report(table: &Table, device: &Device, shows_sums: bool) -> Result<Digest> {
    // Both parts are strided views of the table, and are read in place.
    let (cells, b) = (table.upload(device)?, table.categorical);
    let (categorical, numeric) = (cells.slice(1, 0, b, 1)?, cells.slice(1, b, None, 1)?);

    // The first run of each step also compiles its kernels, and the first product compresses `Gᵀ`.
    let ((categories, groups), building) = timed(device, || groups(&categorical))?;
    let (sums, first) = timed(device, || groups.matmul(&numeric))?;
    let repeated = median(device, || groups.matmul_into(&numeric, &sums))?;

    if shows_sums {
        println!("group sums of f64, B={b} N={} K={}. In the first column:", cells.shape()[0], categories.numel());
        let sizes = groups.sum(2, false)?.select(0, 0)?.to_vec::<f64>()?;
        let present = (0..).zip(categories.to_vec()?).filter(|&(group, _)| sizes[group] > 0.0);
        for (group, category) in present.take(3) {
            let totals = sums.select(0, 0)?.select(0, group)?.to_vec::<f64>()?;
            println!("  {} has {} rows, which sum to {totals:.2?}", table.name(category), sizes[group]);
        }
    }
    let digest = sums.digest()?;
    print_line(device, digest, [building, first, repeated]);
    Ok(digest)
}

fn print_line(device: &Device, digest: Digest, [building, first, repeated]: [f64; 3]) {
    println!(
        "{:<4}  digest {digest:.16}  build {building:8.1} ms  first {first:8.2} ms  repeated {repeated:8.3} ms  peak {} MiB  {}",
        device.backend(),
        device.memory_stats().peak >> 20,
        device.info().name
    );
}

/// The median of five runs, in milliseconds.
fn median(device: &Device, work: impl Fn() -> Result<()>) -> Result<f64> {
    let mut times = (0..5).map(|_| Ok(timed(device, &work)?.1)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// Returns the result of `work`, and the milliseconds until the device had finished it.
fn timed<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    device.synchronize()?;
    let start = Instant::now();
    let result = work()?;
    device.synchronize()?;
    Ok((result, start.elapsed().as_secs_f64() * 1e3))
}
