//! Finding the marked elements of a list, and so the runs of a sorted one.

use super::{check_count, list};
use crate::{
    base::{dtype::DType::I32, error::Result, layout::Layout},
    ir::Op,
    tensor::{Tensor, expr::Expr},
};

/// For each of `count` numbers from `first`, how many elements of a rising list of i32 are below it.
pub(crate) fn count_below(rising: &Tensor, first: usize, count: usize) -> Result<Tensor> {
    let device = rising.device();
    if rising.numel() == 0 {
        return Tensor::zeros(count, I32, device);
    }
    Tensor::produce(Layout::of(&[count])?, I32, device, |dst| device.run(&Op::search(dst, rising.operand(), first)))
}

/// Making one waits for the device, to learn the count.
pub(crate) struct Marks {
    pub count: usize,
    /// For each element, how many are marked up to it and with it.
    pub ordinals: Tensor,
    /// The place of each marked element, and then the length of the list.
    pub bounds: Tensor,
}

impl Marks {
    /// The elements, counted row-major, where a bool expression is true.
    pub(crate) fn of(mask: Expr) -> Result<Self> {
        check_count(Layout::of(&mask.compile(None)?.shape)?.numel(), "elements")?;
        Self::of_flags(&mask.to_dtype(I32).packed()?.view(-1)?)
    }

    /// The first element of each run of a list like `like`, given whether each later one differs from the one before.
    pub(crate) fn of_runs(like: &Tensor, differs: Expr) -> Result<Self> {
        let flags = list(like.numel(), I32, like.device())?;
        flags.slice(0, 0, 1, 1)?.fill_(1)?;
        flags.slice(0, 1, None, 1)?.assign(differs.to_dtype(I32))?;
        Self::of_flags(&flags)
    }

    fn of_flags(flags: &Tensor) -> Result<Self> {
        let ordinals = flags.running_count(false)?;
        let count = ordinals.last_count()?;
        Ok(Self { count, bounds: count_below(&ordinals, 1, count + 1)?, ordinals })
    }

    pub(crate) fn places(&self) -> Result<Tensor> {
        self.bounds.narrow(0, 0, self.count)
    }

    /// Of each run.
    pub(crate) fn lengths(&self) -> Result<Expr> {
        self.bounds.neighbours().map(|[starts, ends]| ends - starts)
    }
}
