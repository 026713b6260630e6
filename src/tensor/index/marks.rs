//! Stream compaction: finds the marked elements of a list, and with that the runs of equal keys in a sorted one.

use super::{check_count, list};
use crate::{
    base::{dtype::DType::I32, error::Result, layout::Layout},
    ir::Op,
    tensor::{Tensor, expr::Expr},
};

/// For each of `count` consecutive numbers from `first`, counts the elements of a sorted list of i32 that are below it.
pub(crate) fn count_below(rising: &Tensor, first: usize, count: usize) -> Result<Tensor> {
    let device = rising.device();
    if rising.numel() == 0 {
        return Tensor::zeros(count, I32, device);
    }
    Tensor::produce(Layout::of(&[count])?, I32, device, |dst| device.run(&Op::search(dst, rising.operand(), first)))
}

/// An i32 flag for each element of `like`, which is 1 where a run starts. `differs` tells whether each element after
/// the first differs from the one before.
pub(super) fn run_flags(like: &Tensor, differs: Expr) -> Result<Tensor> {
    let flags = list(like.numel(), I32, like.device())?;
    flags.slice(0, 0, 1, 1)?.fill_(1)?;
    flags.slice(0, 1, None, 1)?.assign(differs.to_dtype(I32))?;
    Ok(flags)
}

/// The marked elements of a list.
pub(crate) struct Marks {
    /// The number of marked elements, or an upper bound on it.
    pub count: usize,
    /// The inclusive prefix sum of the marks.
    pub ordinals: Tensor,
    /// The index of each marked element, padded to `count + 1` items with the length of the list.
    pub bounds: Tensor,
}

impl Marks {
    /// Marks the elements, counted row-major, where a bool expression is true. Waits for the device, to learn their
    /// number.
    pub(crate) async fn of(mask: Expr) -> Result<Self> {
        check_count(Layout::of(&mask.compile(None)?.shape)?.numel(), "elements")?;
        Self::of_flags(&mask.to_dtype(I32).packed()?.view(-1)?).await
    }

    /// Marks the first element of each run, with the arguments of [`run_flags`]. Waits for the device.
    pub(crate) async fn of_runs(like: &Tensor, differs: Expr) -> Result<Self> {
        Self::of_flags(&run_flags(like, differs)?).await
    }

    async fn of_flags(flags: &Tensor) -> Result<Self> {
        let ordinals = flags.running_count(0, false)?;
        let count = ordinals.last_count().await?;
        Self::of_ordinals(ordinals, count)
    }

    /// Marks the elements whose flag is 1, of which there are at most `count`. It does not wait.
    pub(super) fn at_most(count: usize, flags: &Tensor) -> Result<Self> {
        Self::of_ordinals(flags.running_count(0, false)?, count)
    }

    fn of_ordinals(ordinals: Tensor, count: usize) -> Result<Self> {
        Ok(Self { count, bounds: count_below(&ordinals, 1, count + 1)?, ordinals })
    }

    pub(crate) fn places(&self) -> Result<Tensor> {
        self.bounds.narrow(0, 0, self.count)
    }

    /// The length of each run, from one mark to the next.
    pub(crate) fn lengths(&self) -> Result<Expr> {
        self.bounds.neighbours().map(|[starts, ends]| ends - starts)
    }
}
