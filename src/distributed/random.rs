//! Random shards. Each member draws its own elements of the sequence that one device would draw.

use super::{
    Group, Sharded,
    split::{Split, dim_to_split},
};
use crate::{
    autograd::TensorLike,
    base::{
        args::{Int, Ints},
        dtype::DType,
        error::Result,
        layout::{self, Layout},
    },
    nn,
    tensor::{
        Tensor,
        expr::Expr,
        random::{Draw, Generator},
    },
};

/// Random tensors of a whole `shape`, split along `dim`. All members pass equal generators, and each advances by one draw.
impl Sharded {
    /// As [`Tensor::rand`].
    #[track_caller]
    pub fn rand(
        shape: impl Ints,
        dim: impl Int,
        dtype: DType,
        generator: &mut Generator,
        group: &Group,
    ) -> Result<Self> {
        let element = |draw: &Draw, index| Ok(draw.unit(index, dtype)?.to_dtype(dtype));
        Self::drawn(("rand", &dtype), &shape.list(), dim.wide(), generator, group, &element)
    }

    /// As [`Tensor::randn`].
    #[track_caller]
    pub fn randn(
        shape: impl Ints,
        dim: impl Int,
        dtype: DType,
        generator: &mut Generator,
        group: &Group,
    ) -> Result<Self> {
        let element = |draw: &Draw, index| Ok(draw.normal(index, dtype)?.to_dtype(dtype));
        Self::drawn(("randn", &dtype), &shape.list(), dim.wide(), generator, group, &element)
    }

    /// As [`Tensor::randint`].
    #[track_caller]
    pub fn randint(
        low: impl Int,
        high: impl Int,
        shape: impl Ints,
        dim: impl Int,
        dtype: DType,
        generator: &mut Generator,
        group: &Group,
    ) -> Result<Self> {
        let (low, high) = (low.wide(), high.wide());
        let element = |draw: &Draw, index| draw.integers(index, low, high, dtype);
        Self::drawn(("randint", &(low, high, dtype)), &shape.list(), dim.wide(), generator, group, &element)
    }

    #[track_caller]
    fn drawn(
        (op, arguments): (&'static str, &dyn std::fmt::Debug),
        shape: &[i128],
        dim: i128,
        generator: &mut Generator,
        group: &Group,
        element: &dyn Fn(&Draw, Expr) -> Result<Expr>,
    ) -> Result<Self> {
        let about = (arguments, shape, dim, generator.clone());
        generator.draw(op, |draw| {
            group.call(op, &about, || {
                let shape = layout::extents(shape)?;
                let split = Split::even(group, &shape, dim_to_split(dim, &shape)?);
                let local =
                    Tensor::generate(&split.local_shape()[..], group.device(), |_| element(draw, numbers(&split)?))?;
                Ok(Self::new(split, local))
            })
        })
    }
}

impl<T: TensorLike> Sharded<T> {
    /// As [`nn::dropout`]. All members pass equal generators.
    #[track_caller]
    pub fn dropout(&self, p: f64, generator: &mut Generator) -> Result<Self> {
        let about = (self, p, generator.clone());
        generator.draw("dropout", |draw| {
            let dropped = || nn::dropped(&self.local, p, draw, numbers(&self.split)?);
            self.group().call("dropout", &about, dropped).map(|local| Self::new(self.split.clone(), local))
        })
    }
}

/// The row-major number that each element of this member's shard has in the whole.
fn numbers(split: &Split) -> Result<Expr> {
    Ok(Expr::position(split.part_of_layout(&Layout::of(&split.shape)?)?))
}
