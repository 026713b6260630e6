//! The reductions that sum squares: the variance and the 2-norm. Each takes further passes to mend what a plain sum gets
//! wrong. `docs/numerics.md` has their formulas.

use super::{Expr, Reduction};
use crate::{
    base::{dtype::DType, error::Result, layout::Layout},
    ir::Primitive,
    tensor::Tensor,
};

impl Reduction {
    /// The corrected two-pass formula of Chan, Golub and LeVeque (1983), followed by `finish`.
    pub(super) fn variance(self, correction: usize, finish: fn(Expr) -> Expr) -> Result<Tensor> {
        self.in_passes(|this| {
            let deviation = this.float_terms()? - this.mean(this.dtype.working())?;
            let (sum, squares) = (this.sum_of(deviation.clone())?, this.sum_of(deviation.clone() * deviation)?);
            // This is what the rounding of the mean has added to the squares.
            let excess = &sum * (&sum / this.count());
            let mut corrected = (&squares - excess.clone().lt(f64::INFINITY).where_cond(&excess, 0)).maximum(0);
            // For equal elements the two agree only up to rounding, and either may have overflowed.
            if this.count() > 0 && this.may_hold((excess * 4).lt(&squares).logical_not())? {
                corrected = this.spread()?.expr().eq(0).where_cond(0, corrected);
            }
            finish(corrected / this.count().saturating_sub(correction)).to_dtype(this.dtype).packed()
        })
    }

    /// The root of the sum of squares. Where that sum overflows, or is so small that squares may have underflowed, the
    /// elements are scaled by a power of two, which changes no other rounding.
    pub(super) fn two_norm(self) -> Result<Tensor> {
        let root = |this: &Self, terms: Expr, dtype| {
            this.run(terms.clone() * terms, Primitive::Add, |sum| sum.sqrt().to_dtype(dtype))
        };
        // The squares of f16 values all fit f32.
        if self.dtype == DType::F16 {
            return root(&self, self.float_terms()?, self.dtype);
        }
        let exponents = if self.dtype == DType::F64 { f64::MAX_EXP } else { f32::MAX_EXP };
        let power = |sixteenths: i32| f64::from_bits(((1023 + exponents * sixteenths / 16) as u64) << 52);
        self.in_passes(|this| {
            let (terms, working) = (this.float_terms()?, this.dtype.working());
            let plain = root(this, terms.clone(), working)?;
            let (is_huge, is_tiny) = (plain.expr().eq(f64::INFINITY), plain.expr().lt(power(-5)));
            if !this.may_hold(is_huge.clone().logical_or(&is_tiny))? {
                return if this.dtype == working { Ok(plain) } else { plain.expr().to_dtype(this.dtype).packed() };
            }
            let scale = is_huge
                .where_cond(power(-12), is_tiny.where_cond(power(12), Expr::from(1).to_dtype(working)))
                .packed()?;
            (root(this, terms * &scale, working)?.expr() / scale).to_dtype(this.dtype).packed()
        })
    }

    /// Runs `passes` with the dimensions kept, so that each can broadcast an earlier result. The last result must be
    /// row-major, and gets the shape that the caller asked for.
    fn in_passes(self, passes: impl FnOnce(&Self) -> Result<Tensor>) -> Result<Tensor> {
        let layout = Layout::of(&self.shape_with(self.keepdim.then_some(1)))?;
        let this = Self { keepdim: true, ..self };
        Ok(this.device.atomically(|| passes(&this))?.with_layout(layout))
    }

    fn sum_of(&self, terms: Expr) -> Result<Tensor> {
        self.run(terms, Primitive::Add, |sum| sum)
    }

    /// The greatest distance of a term from its result's first term. It is 0 only if they are all equal and finite.
    fn spread(&self) -> Result<Tensor> {
        let first = self.float_terms()?.map_views(|tensor| {
            let mut own_dims = self.dims.iter().filter_map(|dim| (dim + tensor.rank()).checked_sub(self.shape.len()));
            own_dims.try_fold(tensor.alias(), |view, dim| view.narrow(dim, 0, 1))
        })?;
        self.run((self.float_terms()? - first).abs(), Primitive::Max, |greatest| greatest)
    }

    /// False if `mask` is known to be all false, so that a pass can be left out. Only a device with no queue finds out.
    fn may_hold(&self, mask: Expr) -> Result<bool> {
        Ok(!self.device.may_peek() || mask.any((), false)?.item()?)
    }
}
