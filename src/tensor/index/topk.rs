//! The public `topk`, which sorts only the few groups of a row that can hold its results.

use super::{Keys, check_count};
use crate::{
    base::{
        args::Int,
        dtype::DType::{I32, I64, U16},
        error::{Result, bail},
        future::complete,
        layout::{self, Layout},
    },
    ir::{Least, Op},
    tensor::{Tensor, expr::Expr},
};

/// Groups must have this many elements to repay their extra steps.
const SMALLEST_GROUP: usize = 4;

impl Tensor {
    /// The `k` greatest elements along `dim`, or with `largest` false the `k` least, and their i64 indices. They are the first `k` that
    /// [`sort`](Self::sort) would give, so the earliest of equal elements wins, and NaN is above everything.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let (values, indices) = Tensor::from_slice(&[2f32, 7., 2., -1.], 4, &device)?.topk(2, 0, true)?;
    /// assert_eq!((values.to_vec::<f32>()?, indices.to_vec::<i64>()?), (vec![7., 2.], vec![1, 0]));
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn topk(&self, k: impl Int, dim: impl Int, largest: bool) -> Result<(Self, Self)> {
        self.device().call("topk", || complete(self.topk_async(k.wide(), dim.wide(), largest)))
    }

    pub(crate) async fn topk_async(&self, k: i128, dim: i128, largest: bool) -> Result<(Self, Self)> {
        let (dim, this) = (layout::dim_of(dim, self.shape())?, self.at_least_1d()?);
        if !(i128::from(self.rank() == 0)..=this.shape()[dim] as i128).contains(&k) {
            bail!(Argument, "dimension {dim} of shape {:?} does not have {k} elements to give", self.shape());
        }
        check_count(self.numel(), "elements")?;
        let indices = this.movedim(dim, -1)?.leading(k as usize, largest).await?.movedim(-1, dim)?.expr().packed()?;
        let values = this.gathered(dim, &indices)?;
        if self.rank() == 0 { Ok((values.view(())?, indices.view(())?)) } else { Ok((values, indices)) }
    }

    /// The indices of the first `k` elements of each row in sorted order.
    ///
    /// Unless the device has an op for this, a row is cut into groups. The results lie in the `k` groups whose best elements come first, or in the remainder after the last
    /// group. Sorting the groups and sorting those candidates take about as long if a group has `sqrt(len / k)` elements.
    async fn leading(&self, k: usize, largest: bool) -> Result<Self> {
        let (last, len) = (self.rank() - 1, self.shape()[self.rank() - 1]);
        if self.device().target().has_least(k) {
            let keys = Keys::ascending(self).bit_xor(-i64::from(largest)).compile(None)?;
            return Self::produce(Layout::of(&[&self.shape()[..last], &[k]].concat())?, I64, self.device(), |dst| {
                keys.with_values(self.shape(), self.device(), &|keys| {
                    self.device().run(&Op::least(Least { dst, keys }))
                })
            });
        }
        let size = (len / k.max(1)).isqrt().next_power_of_two();
        if size < SMALLEST_GROUP || k == 0 || self.numel() == 0 || self.rank() == layout::MAX_RANK {
            return self.argsort_async(last, largest).await?.narrow(last, 0, k);
        }
        let (groups, rest) = (self.unfold(last, size, size)?, len % size);
        // `amax` gives a NaN if there is one, as a sort would. `amin` must not, so it takes the sort's keys.
        let best = if largest { groups.amax(-1, false)? } else { Keys::ascending(&groups).amin(-1, false)? };
        // The groups go back into their own order, and narrower numbers take fewer passes to sort.
        let numbers = best.argsort_async(last, largest).await?.narrow(last, 0, k)?;
        let (chosen, _) =
            numbers.to_dtype(if len / size <= 1 << 16 { U16 } else { I32 })?.sort_async(last, false).await?;

        let number = |count| Layout::of(&[count]).map(Expr::position);
        let places =
            Self::unwritten(Layout::of(&[&self.shape()[..last], &[k * size + rest]].concat())?, I64, self.device())?;
        places
            .narrow(last, 0, k * size)?
            .unfold(last, size, size)?
            .assign(chosen.unsqueeze(-1)?.expr().to_dtype(I64) * size + number(size)?)?;
        places.narrow(last, k * size, rest)?.assign(number(rest)? + (len - rest))?;
        places.gathered(last, &self.gathered(last, &places)?.argsort_async(last, largest).await?.narrow(last, 0, k)?)
    }
}
