//! Finds a hidden copy in a loop, removes it, and forbids copies so that it cannot come back.
//!
//! `cargo run --release --example hidden_copies [cpu|wgpu|cuda]`

use std::time::Instant;

use lockstride::{Backend, DType, Device, Generator, Result, Tensor, copies};

const STEPS: usize = 3;

/// The energy of each channel of `[batch, channels, pixels]`, written as one might in PyTorch.
fn energy(images: &Tensor) -> Result<Tensor> {
    let by_channel = images.transpose(0, 1)?.reshape((images.shape()[1], -1))?;
    (&by_channel * &by_channel).sum(1, false)
}

/// The same energy with no copy, since a reduction takes any dimensions of any layout. It sums the same terms in the
/// same order, so it gives the same bits.
fn energy_in_place(images: &Tensor) -> Result<Tensor> {
    (images * images).sum([0, 2], false)
}

/// The last step's result, and the milliseconds that a step took.
fn train(images: &Tensor, step: fn(&Tensor) -> Result<Tensor>) -> Result<(Vec<f32>, f64)> {
    let (mut last, start) = (Vec::new(), Instant::now());
    for _ in 0..STEPS {
        last = step(images)?.to_vec()?;
    }
    Ok((last, start.elapsed().as_secs_f64() * 1e3 / STEPS as f64))
}

fn main() -> Result<()> {
    let device = match std::env::args().nth(1) {
        Some(backend) => Device::new(backend.parse::<Backend>()?)?,
        None => Device::best()?,
    };
    let images = Tensor::rand([16, 8, 1024], DType::F32, &mut Generator::new(1), &device)?;

    println!("On {device}, the loop makes these copies:\n");
    let (result, report) = copies::record(|| train(&images, energy));
    let (before, _) = result?;
    println!("{report}\n");

    let small = Tensor::arange(12, DType::I64, &device)?.view([2, 2, 3])?.transpose(0, 1)?;
    println!("A small tensor shows why. A channel's elements are not evenly spaced:\n\n{small}\n");
    println!("{}\n\nreshape would copy: {}\n", small.explain_layout(), small.reshape_would_copy([2, -1])?);

    if let Err(refusal) = copies::forbid(|| train(&images, energy)) {
        println!("With copies forbidden, it is an error:\n\n{refusal}\n");
    }

    let (after, _) = copies::forbid(|| train(&images, energy_in_place))?;
    assert_eq!(before, after);
    // Timed last, when the kernels have been compiled.
    let (with_copy, without) = (train(&images, energy)?.1, train(&images, energy_in_place)?.1);
    println!("Without the reshape: no copy, the same bits, and {without:.3} ms a step where it was {with_copy:.3} ms.");
    Ok(())
}
