//! The worst error of each maths function of one operand, over every f32, against the C library's f64.
//!
//! ```sh
//! cargo bench --bench every_f32                 # all of them
//! cargo bench --bench every_f32 -- tan log2     # some
//! cargo bench --bench every_f32 -- tan log2 31  # at every 31st f32
//! ```

use std::{num::NonZeroUsize, process::ExitCode};

use lockstride::{Backend, Device, Result, Tensor};
use rayon::prelude::*;

#[path = "../tests/api/exact.rs"]
mod exact;

const BATCH: u32 = 1 << 20;

fn main() -> Result<ExitCode> {
    let (device, mut status) = (Device::new(Backend::Cpu)?, ExitCode::SUCCESS);
    let bounded = exact::FUNCTIONS
        .map(|function| (function, 2.0))
        .into_iter()
        .chain(exact::FURTHER.map(|function| (function, 3.0)));
    let only: Vec<_> = std::env::args().skip(1).filter(|argument| argument.starts_with(char::is_alphabetic)).collect();
    let step = std::env::args().find_map(|argument| argument.parse().ok()).map_or(1, NonZeroUsize::get);
    for ((name, function, exact), bound) in
        bounded.filter(|((name, ..), _)| only.is_empty() || only.iter().any(|own| own == name))
    {
        let worst_from = |first: u32| {
            let inputs: Vec<_> = (first..=first + (BATCH - 1)).step_by(step).map(f32::from_bits).collect();
            let results = function(&Tensor::from_slice(&inputs, inputs.len(), &device)?)?.to_vec::<f32>()?;
            let errors = inputs.iter().zip(results).map(|(&x, got)| (exact::ulps(got, exact(x.into())), x));
            Ok(errors.fold((0.0, 0.0), worse))
        };
        let batches = (0..=u32::MAX / BATCH).into_par_iter().map(|batch| worst_from(batch * BATCH));
        let (error, at) = batches.collect::<Result<Vec<_>>>()?.into_iter().fold((0.0, 0.0), worse);
        println!("{name:<8} {error:.3} ulp, at {at:e}");
        status = if error > bound { ExitCode::FAILURE } else { status };
    }
    Ok(status)
}

fn worse(a: (f64, f32), b: (f64, f32)) -> (f64, f32) {
    if b.0 > a.0 { b } else { a }
}
