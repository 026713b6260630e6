//! A 3-D tensor whose shape changes at every step, in one allocation and always contiguous.
//!
//! `cargo run --release --example workspace [cpu|wgpu|cuda] [LARGEST SIZE]`

use std::{error::Error, time::Instant};

use lockstride::{Backend, DType, Device, Generator, Tensor, Workspace};

const STEPS: usize = 100;

/// The sum of a random fill, and the seconds that the fill and the sum took.
fn step(x: &Tensor, generator: &mut Generator) -> lockstride::Result<(f32, [f64; 2])> {
    let start = Instant::now();
    x.uniform_(0.0, 1.0, generator)?;
    x.device().synchronize()?;
    let filled = start.elapsed();
    let sum = x.sum((), false)?.item()?;
    Ok((sum, [filled, start.elapsed() - filled].map(|time| time.as_secs_f64())))
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let device = match arguments.next() {
        Some(backend) => Device::new(backend.parse::<Backend>()?)?,
        None => Device::best()?,
    };
    let largest: i64 = arguments.next().map_or(Ok(100), |size| size.parse())?;
    let sizes = Tensor::randint(1, largest.saturating_add(1), [STEPS, 3], DType::I64, &mut Generator::new(1), &device)?;
    let sizes = sizes.to_vec::<i64>()?;

    // Two ways to allocate once: a packed prefix of a workspace, or a corner of a large tensor.
    let mut workspace = Workspace::new([largest; 3], DType::F32, &device)?;
    let large = Tensor::zeros([largest; 3], DType::F32, &device)?;
    let mut pass = || -> lockstride::Result<[[f64; 2]; 2]> {
        let mut totals = [[0.0; 2]; 2];
        for (seed, shape) in (0..).zip(sizes.chunks(3)) {
            let packed = workspace.take(shape)?;
            let strided = large.narrow(0, 0, shape[0])?.narrow(1, 0, shape[1])?.narrow(2, 0, shape[2])?;
            let both = [step(&packed, &mut Generator::new(seed))?, step(&strided, &mut Generator::new(seed))?];
            assert_eq!(both[0].0.to_bits(), both[1].0.to_bits(), "a result does not depend on the layout");
            for (total, (_, [fill, sum])) in totals.iter_mut().zip(both) {
                *total = [total[0] + fill, total[1] + sum];
            }
        }
        Ok(totals)
    };

    // The first pass compiles the kernels, and leaves the sums' small buffers in the cache.
    pass()?;
    let warm = device.memory_stats();
    let [packed, strided] = pass()?;
    let allocations = device.memory_stats().device_allocations - warm.device_allocations;

    println!("{STEPS} random shapes up to {largest}³ on {device}, with {allocations} device allocations");
    for (at, work) in ["fill", "sum"].into_iter().enumerate() {
        let [packed, strided] = [packed[at], strided[at]].map(|seconds| seconds * 1e3 / STEPS as f64);
        println!(
            "{work:<4}  packed {packed:7.3} ms   strided {strided:7.3} ms   {:.2} times as long",
            strided / packed
        );
    }
    Ok(())
}
