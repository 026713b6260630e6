//! The public `multinomial`, which draws indices by their weights.

use super::{
    Tensor,
    expr::Expr,
    index::{check_count, first_where, number_at},
    random::{Draw, Generator},
};
use crate::base::{
    args::{Int, usize_or_max},
    dtype::DType::I64,
    error::{Result, bail},
    future::complete,
    layout::Layout,
};

impl Tensor {
    /// Draws `count` indices as i64 from each row of float weights, which need not sum to 1. A weight of 0 is never drawn.
    ///
    /// Without `replacement`, no index is drawn twice. It waits for the device, to check the weights. The numbers that a row gets depend
    /// on its place in the batch, so a row that must sample alike in any batch needs a call and a [`Generator`] of its own.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Generator, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let weights = Tensor::from_slice(&[0f32, 3., 0., 1.], 4, &device)?;
    /// let (drawn, _) = weights.multinomial(2, false, &mut Generator::new(7))?.sort(0, false)?;
    /// assert_eq!(drawn.to_vec::<i64>()?, [1, 3]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument), with its place, if a weight is negative or not finite, or if a row has too few
    /// positive ones.
    #[track_caller]
    pub fn multinomial(&self, count: impl Int, replacement: bool, generator: &mut Generator) -> Result<Self> {
        complete(self.multinomial_async(count, replacement, generator))
    }

    /// The `async` form of [`multinomial`](Self::multinomial).
    #[track_caller]
    pub fn multinomial_async(
        &self,
        count: impl Int,
        replacement: bool,
        generator: &mut Generator,
    ) -> impl Future<Output = Result<Self>> {
        let count = count.wide();
        self.device().call_async("multinomial", async move {
            let drawn = self.sample(count, replacement, &generator.next_draw()?).await;
            drawn.inspect(|_| generator.advance())
        })
    }

    async fn sample(&self, count: i128, replacement: bool, draw: &Draw) -> Result<Self> {
        let (dtype, Some((&len, rows))) = (self.dtype(), self.shape().split_last()) else {
            bail!(Shape, "the weights have shape [], and must have a row");
        };
        if !dtype.is_float() {
            bail!(DType, "the weights are floats, not {dtype}; cast them with `to_dtype`");
        }
        if count < 0 {
            bail!(Argument, "the number of samples is {count}, and must be 0 or more");
        }
        let layout = Layout::row_major(&Vec::from_iter(rows.iter().map(|&size| size as i128).chain([count])))?;
        check_count(self.numel(), "weights")?;
        let weights = self.expr().to_dtype(dtype.working());
        if let Some(place) =
            first_where(weights.clone().ge(0).logical_and(weights.clone().isfinite()).logical_not(), self.shape())
                .await?
        {
            bail!(
                Argument,
                "the weight {}, at {place:?}, must be finite and not negative",
                number_at(self, &place).await?
            );
        }
        let needed = if replacement { 1 } else { usize_or_max(count).max(1) };
        if let Some(row) = first_where(self.count_nonzero(-1, false)?.expr().lt(needed), rows).await? {
            let whose = if row.is_empty() { "the vector".into() } else { format!("row {row:?}") };
            bail!(Argument, "{whose} has too few positive weights, of which it needs {needed}");
        }
        if layout.numel() == 0 {
            return Self::unwritten(layout, I64, self.device());
        }

        if replacement {
            // The running sum of floats can rise at a weight of 0 by a rounding, and that of integers cannot.
            let scale = 1u64 << (62 - len.next_power_of_two().ilog2());
            let ends = ((&weights / weights.clone().amax(-1, true)?) * scale).to_dtype(I64).cumsum(-1)?;
            let drawn = draw.below_each(Expr::position(layout), ends.narrow(-1, -1, 1)?.into());
            return ends.searchsorted(&drawn.packed()?, true);
        }
        // Each index arrives after an exponential time whose rate is its weight, and the first ones to arrive are drawn.
        let steps = 1u64 << dtype.working().fraction_bits().unwrap_or_default();
        let unit =
            (draw.below(Expr::position(self.layout().to_row_major()), steps).to_dtype(dtype.working()) + 0.5) / steps;
        Ok((weights.log() - (-unit.log()).log()).packed()?.topk_async(count, -1, true).await?.1)
    }
}
