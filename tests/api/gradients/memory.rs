//! Tests what the tape keeps in memory. Each test has a process to itself.

use lockstride::{
    DType, Device, Result, Tensor,
    autograd::{Var, recompute},
};

use crate::Outcome;

crate::tests![the_tape_keeps_only_what_it_needs_and_frees_it];

const LEN: usize = 4096;

fn the_tape_keeps_only_what_it_needs_and_frees_it(device: &Device) -> Outcome {
    let x = Var::new(Tensor::ones(LEN, DType::F32, device)?)?;
    let before = device.memory_stats().live;
    let tensors = |bytes: usize| (bytes - before) / (4 * LEN);
    // How many tensors are alive after the forward pass, at the peak of the backward pass, and after it.
    let counts = |layer: &dyn Fn(Var) -> Result<Var>| {
        let loss = (0..4).try_fold(x.clone(), |last, _| layer(last))?.sum((), false)?;
        let forward = tensors(device.memory_stats().live);
        device.reset_peak_memory();
        let _gradients = loss.backward()?;
        Result::<_>::Ok([forward, tensors(device.memory_stats().peak), tensors(device.memory_stats().live)])
    };
    let squares = |x: &Var| (0..8).try_fold(x.clone(), |last, _| last.square());
    assert_eq!(counts(&|x| x.add(1)?.mul(2))?, [0, 2, 1]);
    assert_eq!(counts(&|x| squares(&x))?, [31, 32, 1]);
    // The later layers' inputs stay, and the last layer is made again: its seven saved results, and one more.
    assert_eq!(counts(&|x| recompute(move || squares(&x)))?, [3, 3 + 7 + 1, 1]);
    Ok(())
}
