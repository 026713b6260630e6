//! Compiles and runs one kernel when a device opens, so that a compiler, a driver and a GPU that do not suit each other
//! fail there, and not in the user's first op.

use super::Cuda;
use crate::{
    backends::executor::{Driver, submit_map},
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::Layout,
    },
    ir::{Builder, Elementwise, Func, Op, Source, View},
};

/// Computes `x * x - x` where fusing would change the result, where flushing would, and for a plain number.
pub(super) fn run(cuda: &mut Cuda) -> Result<()> {
    let inputs = [1.0 + 4.0 * f32::EPSILON, f32::MIN_POSITIVE / 2.0, 3.0];
    let mut builder = Builder::default();
    let x = builder.input(DType::F32);
    let square = builder.apply(Func::Mul, &[x, x])?;
    let difference = builder.apply(Func::Sub, &[square, x])?;
    let function = builder.finish(difference);

    let (buffer, layout, mut found) = (cuda.allocate(size_of_val(&inputs))?, Layout::of(&[inputs.len()])?, inputs);
    let view = View::new(&buffer, &layout, DType::F32);
    cuda.write(&buffer, 0, bytemuck::cast_slice(&inputs))?;
    submit_map(cuda, &Op::map(view, Elementwise::new(&function, &[Source::View(view)], layout.shape())))?;
    cuda.read(&buffer, 0, bytemuck::cast_slice_mut(&mut found))?;
    let expected = inputs.map(|x| x * x - x);
    if found.map(f32::to_bits) != expected.map(f32::to_bits) {
        bail!(Driver, "it gave {found:?} for {expected:?}");
    }
    Ok(())
}
