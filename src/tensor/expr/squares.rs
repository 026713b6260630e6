//! The reductions that sum squares: the variance, the 2-norm and the norms of networks. The first two take further passes to mend what a plain sum gets
//! wrong. `docs/numerics.md` has their formulas.

use super::{Expr, Reduction};
use crate::{
    base::{dtype::DType, error::Result, layout::Layout},
    ir::{Normalisation, Primitive},
    tensor::Tensor,
};

/// How a formula takes its sums: all in one op, or each in a reduction of its own that keeps the dimensions.
enum Folds<'a> {
    Fused,
    InPasses(&'a Reduction),
}

impl Folds<'_> {
    fn sum(&self, terms: Expr, finish: impl FnOnce(Expr) -> Expr) -> Result<Expr> {
        match self {
            Self::Fused => Ok(finish(terms.row_sum())),
            Self::InPasses(reduction) => reduction.run(terms, Primitive::Add, finish).map(Expr::from),
        }
    }

    /// A value for each row, which a pass then need not compute for each element.
    fn stored(&self, value: Expr) -> Result<Expr> {
        if let Self::Fused = self { Ok(value) } else { value.packed().map(Expr::from) }
    }

    /// Whether the elements `x` of each row are all equal and finite.
    fn are_equal(&self, x: Expr) -> Result<Expr> {
        match self {
            Self::Fused => Ok((x.clone().row_max() + (-x).row_max()).eq(0)),
            // A shard may lack the first term.
            Self::InPasses(reduction) if reduction.across.is_some() => {
                let greatest = |terms| reduction.run(terms, Primitive::Max, |greatest| greatest);
                Ok((greatest(x.clone())? + greatest(-x)?).eq(0))
            }
            Self::InPasses(reduction) => Ok(reduction.spread()?.expr().eq(0)),
        }
    }

    /// False if `mask` is known to be all false, so that a pass can be left out. Only a device with no queue finds out,
    /// and not for a shard, since all processes must take the same passes.
    fn may_hold(&self, mask: Expr) -> Result<bool> {
        let may_peek =
            matches!(self, Self::InPasses(reduction) if reduction.device.may_peek() && reduction.across.is_none());
        Ok(!may_peek || mask.any((), false)?.item()?)
    }
}

impl Reduction {
    /// The corrected two-pass formula of Chan, Golub and LeVeque (1983), followed by `finish`.
    pub(crate) fn variance(self, correction: usize, finish: fn(Expr) -> Expr) -> Result<Tensor> {
        let count = self.count();
        self.evaluate(|x, folds| {
            let deviation = x.clone() - folds.sum(x.clone(), |sum| sum / count)?;
            let excess = folds.sum(deviation.clone(), |sum| sum.clone() * (sum / count))?;
            let squares = folds.sum(deviation.clone() * deviation, |sum| sum)?;
            // The excess is what the rounding of the mean has added to the squares.
            let mut corrected = (squares.clone() - excess.clone().lt(f64::INFINITY).where_cond(&excess, 0)).maximum(0);
            // For equal elements the two agree only up to rounding, and either may have overflowed.
            if count > 0 && folds.may_hold((excess * 4).lt(squares).logical_not())? {
                corrected = folds.are_equal(x)?.where_cond(0, corrected);
            }
            Ok(finish(corrected / count.saturating_sub(correction)))
        })
    }

    /// The root of the sum of squares. Where that sum overflows, or is so small that squares may have underflowed, the
    /// elements are scaled by a power of two, which changes no other rounding.
    pub(super) fn two_norm(self) -> Result<Tensor> {
        let dtype = self.dtype;
        let exponents = if dtype == DType::F64 { f64::MAX_EXP } else { f32::MAX_EXP };
        let power = |sixteenths: i32| f64::from_bits(((1023 + exponents * sixteenths / 16) as u64) << 52);
        self.evaluate(|x, folds| {
            let root = |terms: Expr| folds.sum(terms.clone() * terms, Expr::sqrt);
            let plain = root(x.clone())?;
            let (is_huge, is_tiny) = (plain.clone().eq(f64::INFINITY), plain.clone().lt(power(-5)));
            // The squares of f16 values all fit f32.
            if dtype == DType::F16 || !folds.may_hold(is_huge.clone().logical_or(&is_tiny))? {
                return Ok(plain);
            }
            let one = Expr::from(1).to_dtype(dtype.working());
            let scale = folds.stored(is_huge.where_cond(power(-12), is_tiny.where_cond(power(12), one)))?;
            Ok(root(x * &scale)? / scale)
        })
    }

    /// `layer_norm` if it `centres`, and otherwise `rms_norm`. The reduction keeps its dimensions, which are the last ones, and the weight
    /// and the bias are in the working dtype.
    pub(crate) fn standardised(&self, [weight, bias]: [Option<Expr>; 2], eps: f64, centres: bool) -> Result<Tensor> {
        let count = self.count();
        let parameters = || {
            let all = Tensor::unwritten(Layout::of(&[2 * count + 1])?, self.dtype.working(), &self.device)?;
            // Adding -0 changes no number.
            for (at, (given, neutral)) in [(&weight, 1.0), (&bias, -0.0)].into_iter().enumerate() {
                let row = all.narrow(0, at * count, count)?.view(&self.shape[self.dims[0]..])?;
                row.assign(given.clone().unwrap_or(neutral.into()))?;
            }
            all.select(0, -1)?.fill_(eps).map(|()| Some(all))
        };
        let by = if centres { Normalisation::LayerNorm } else { Normalisation::RmsNorm };
        if let Some(result) = self.on_the_host(by, &parameters)? {
            return Ok(result);
        }
        let formula = |x: Expr, folds: &Folds<'_>| {
            let mean = |terms: Expr| folds.sum(terms, |sum| sum / count);
            if !centres {
                return Ok(x.clone() * folds.sum(x.square(), |sum| (sum / count + eps).rsqrt())?);
            }
            // The excess is what the rounding of the mean has left.
            let deviation = x.clone() - mean(x)?;
            let excess = mean(deviation.clone())?;
            let variance = (mean(deviation.clone().square())? - excess.clone().square()).maximum(0);
            Ok((deviation - excess) * folds.stored((variance + eps).rsqrt())?)
        };
        let widened = Reduction::new(self.float_terms()?, &self.dims[..], true)?;
        let plain = match widened.by_rows(&Layout::of(&self.shape)?, |x| formula(x, &Folds::Fused))? {
            Some(result) => result.into(),
            None => formula(widened.expr.clone(), &Folds::InPasses(&widened))?,
        };
        let scaled = weight.into_iter().fold(plain, |value, weight| value * weight);
        bias.into_iter().fold(scaled, |value, bias| value + bias).to_dtype(self.dtype).packed()
    }

    /// Evaluates a formula of the elements that has one value for each row.
    fn evaluate(self, formula: impl Fn(Expr, &Folds<'_>) -> Result<Expr>) -> Result<Tensor> {
        let (terms, layout) = (self.float_terms()?, Layout::of(&self.shape_with(self.keepdim.then_some(1)))?);
        if let Some(result) = self.by_rows(&layout, |x| formula(x, &Folds::Fused))? {
            return Ok(result);
        }
        let this = Self { keepdim: true, ..self };
        let result = this.atomically(|| match formula(terms, &Folds::InPasses(&this))? {
            sums if this.dtype == this.dtype.working() && sums.as_tensor().is_some() => sums.into_tensor(),
            result => result.to_dtype(this.dtype).packed(),
        });
        Ok(result?.with_layout(layout))
    }

    /// The greatest distance of a term from its result's first term. It is 0 only if they are all equal and finite.
    fn spread(&self) -> Result<Tensor> {
        let first = self.float_terms()?.map_views(|tensor| {
            let mut own_dims = self.dims.iter().filter_map(|dim| (dim + tensor.rank()).checked_sub(self.shape.len()));
            own_dims.try_fold(tensor.alias(), |view, dim| view.narrow(dim, 0, 1))
        })?;
        self.run((self.float_terms()? - first).abs(), Primitive::Max, |greatest| greatest)
    }
}
