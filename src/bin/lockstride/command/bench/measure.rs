//! Checks a workload's result, and then times it.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use lockstride::{
    Backend, DType, Device, Result, Tensor,
    internal::copy_by_driver,
    io,
    profile::{self, Kind},
};

use super::{
    report::{Row, Spread, Timing},
    workload::{Call, Problem, Sum, Workload, values},
};
use crate::command::Fatal;

const FEWEST_SAMPLES: usize = 5;
const MOST_SAMPLES: usize = 10_000;

/// The rounding errors that a result may accumulate: about the longest chain of additions in any summation order here.
const ROUNDINGS: f64 = 64.0;

/// Calls `once` repeatedly for about `budget`, and returns the spread of its times in seconds.
fn sample(budget: Duration, mut once: impl FnMut() -> Result<Option<Duration>>) -> Result<Option<Spread>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < FEWEST_SAMPLES || (start.elapsed() < budget && times.len() < MOST_SAMPLES) {
        let Some(time) = once()? else { return Ok(None) };
        times.push(time.as_secs_f64());
    }
    Ok(Some(Spread::of(times)))
}

fn timed<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    device.synchronize()?;
    let start = Instant::now();
    let result = work()?;
    device.synchronize().map(|()| (result, start.elapsed()))
}

/// The bytes that the driver's own copy reads and writes in a second.
pub fn copy_bandwidth(device: &Device, small: bool, budget: Duration) -> Result<f64> {
    // Several copies in a row hide the launch overhead. On a GPU the buffers total 256 MiB, more than its cache.
    const COPIES: usize = 4;
    let bytes = if small {
        1 << 16
    } else if device.info().kind == lockstride::DeviceKind::Gpu {
        128 << 20
    } else {
        64 << 20
    };
    let [from, to] = [Tensor::ones(bytes / 4, DType::I32, device)?, Tensor::zeros(bytes / 4, DType::I32, device)?];
    let copies = || (0..COPIES).try_for_each(|_| copy_by_driver(&from, &to));
    let times = sample(budget, || timed(device, copies).map(|((), time)| Some(time)))?;
    Ok(times.map_or(0.0, |times| (2 * COPIES * bytes) as f64 / times.median))
}

/// Checks and times one workload. With no `budget`, it only checks.
pub fn run(workload: &Workload, device: &Device, budget: Option<Duration>, export: Option<&Path>) -> Row {
    let mut row = Row { name: workload.name.clone(), ..Row::default() };
    row.failure = fill(&mut row, workload, device, budget, export).err().map(|why| why.to_string());
    row
}

fn fill(
    row: &mut Row,
    workload: &Workload,
    device: &Device,
    budget: Option<Duration>,
    export: Option<&Path>,
) -> Result<(), Fatal> {
    let problem = (workload.make)()?;
    let stage = |device| stage(&problem, device);
    let call = stage(device)?;
    let (result, first) = timed(device, &call)?;
    let (cpu, digest) = (Device::new(Backend::Cpu)?, result.digest()?);
    (row.bytes, row.digest) = (problem.bytes as u64, Some(digest.to_string()));
    check(&problem, &result.to_device(&cpu)?)?;
    if *device != cpu && stage(&cpu)?()?.digest()? != digest {
        return Err("its bits are not those of the CPU backend".into());
    }
    if let Some(path) = export {
        io::save_safetensors(
            path,
            problem.inputs.iter().map(|(name, input)| (&name[..], input)).chain([("result", &result)]),
        )?;
    }
    drop(result);
    let Some(budget) = budget else { return Ok(()) };

    let again = |measure: &dyn Fn(&Call) -> Result<Option<Duration>>| match problem.is_first {
        true => measure(&stage(device)?),
        false => measure(&call),
    };
    let on_host = || again(&|call| timed(device, call).map(|(_, time)| Some(time)));
    let on_device = || again(&|call| profile::record(call).map(|(_, profile)| profile.total(Kind::Kernel)));
    // This warms up the caches and the clocks.
    sample(budget / 10, on_host)?;
    let (call, kernels) = (sample(budget, on_host)?.unwrap_or_default(), sample(budget / 4, on_device)?);
    row.timing = Some(Timing { first: first.as_secs_f64(), call, kernels });
    row.peak_bytes = Some(peak_bytes(&stage(device)?, !problem.is_first, device)?);
    Ok(())
}

/// How far a call raises the device's live memory. One that is `warm` has been made before.
fn peak_bytes(call: &Call, warm: bool, device: &Device) -> Result<usize> {
    warm.then(call).transpose().map(drop)?;
    device.reset_peak_memory();
    let before = device.memory_stats().live;
    call().map(|_| device.memory_stats().peak - before)
}

/// Moves the inputs to `device`, and runs the untimed setup there.
pub fn stage(problem: &Problem, device: &Device) -> Result<Call> {
    (problem.stage)(problem.inputs.iter().map(|(_, input)| input.to_device(device)).collect::<Result<_>>()?)
}

/// Compares a result on the CPU with the plain computation of it.
pub fn check(problem: &Problem, result: &Tensor) -> Result<(), Fatal> {
    if result.numel() != problem.results {
        return Err(format!("its result has {} elements, not {}", result.numel(), problem.results).into());
    }
    let (epsilon, least, most) = match result.dtype() {
        // The sum is in f32, and is rounded to f16 once.
        DType::F16 => (2f64.powi(-10) / ROUNDINGS, 2f64.powi(-24), 65_504.0),
        DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into(), f32::MAX.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
    };
    for (at, got) in values(result)?.into_iter().enumerate() {
        let Sum { value, magnitude } = (problem.expected)(at);
        let slack = if magnitude > 0.0 { ROUNDINGS * epsilon * magnitude + least } else { 0.0 };
        // A matrix from a file may overflow, or hold a NaN.
        let is_unbounded = !got.is_finite() && (magnitude.is_nan() || magnitude > most);
        if !((got - value).abs() <= slack || is_unbounded) {
            return Err(format!("element {at} of its result is {got}, not {value}").into());
        }
    }
    Ok(())
}
