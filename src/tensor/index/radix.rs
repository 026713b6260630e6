//! A stable radix sort of rows of integer keys. `sort`, `unique`, `index_add_` and sparse tensors use it.
//!
//! Each pass counts one digit, sums the counts, and moves the keys. These are separate launches, so no workgroup waits
//! for another. A stable sort has only one result, so each device may choose its own
//! digit width.

use std::ops::Range;

use super::check_count;
use crate::{
    base::{
        dtype::{
            DType::{self, I32, I64},
            Kind,
        },
        error::Result,
        layout::Layout,
    },
    ir::{Buffer, DigitHistogram, Op, Primitive, RadixPass},
    plan::SHORT_SORT,
    tensor::{
        Tensor,
        expr::{Expr, Reduction},
    },
};

/// Sort keys. `words` is row-major `[rows, len]`, in i32 or i64. A word's key is the range `bits` of `word - least`,
/// read as an unsigned number.
pub(crate) struct Keys {
    pub words: Tensor,
    least: i64,
    bits: Range<u32>,
}

impl Keys {
    /// One row of keys, from numbers that are all below `bound`.
    pub(crate) fn below(words: &Tensor, bound: u64) -> Result<Self> {
        let bits = u64::BITS - bound.saturating_sub(1).leading_zeros();
        Ok(Self { words: words.view((1, words.numel()))?, least: 0, bits: 0..bits })
    }

    /// Keys that order `values`, in rows of `len`. The two zeros are equal, and every NaN becomes [`Keys::nan`].
    pub(crate) fn of_values(values: &Tensor, len: usize, descending: bool) -> Result<Self> {
        check_count(values.numel(), "elements")?;
        let (dtype, flip) = (values.dtype(), -i64::from(descending));
        let (width, keys) = (dtype.working().bits(), Self::ascending(values));
        let (least, bits) = match dtype.kind() {
            Kind::Bool | Kind::Unsigned if dtype.is_narrow() => (flip << dtype.bits(), 0..dtype.bits()),
            Kind::Bool | Kind::Unsigned | Kind::Signed => (-1 << (dtype.bits() - 1), 0..dtype.bits()),
            // Widening a float appends zeros to its fraction, which need no pass.
            Kind::Float { fraction_bits } => {
                let appended = dtype.working().fraction_bits().map_or(0, |wide| wide - fraction_bits);
                (i64::MIN >> (64 - width), appended..width)
            }
        };
        let words = keys.bit_xor(flip).packed()?.view((values.numel() / len.max(1), len))?;
        Ok(Self { words, least, bits })
    }

    /// An i32 or an i64 for each value, in the order in which they sort.
    pub(super) fn ascending(values: &Tensor) -> Expr {
        let (keys, word) = (values.expr().ordered(values.dtype()), if values.dtype().size() == 8 { I64 } else { I32 });
        let Some(nan) = Self::nan(values.dtype()) else { return keys };
        let bits = keys.clone().reinterpret(word);
        let magnitude = bits.clone().bit_and(word.range().1 as i64);
        keys.isnan().where_cond(nan, bits.lt(0).where_cond(-magnitude.clone(), magnitude))
    }

    /// The ascending key of a NaN, which is above that of infinity.
    pub(crate) fn nan(dtype: DType) -> Option<i64> {
        dtype.working().infinity_and_nan().map(|(_, nan)| nan as i64)
    }

    /// Drops the leading and trailing bits in which no keys differ, which saves their passes. Waits for the device.
    pub(crate) async fn narrowed(self) -> Result<Self> {
        if self.words.shape()[1] <= SHORT_SORT || self.words.numel() == 0 {
            return Ok(self);
        }
        let extreme = async |terms: Expr, combine| {
            Reduction::new(terms.clone(), (), false)?.run(terms, combine, |found| found)?.item_async::<i64>().await
        };
        let wide = self.words.expr().to_dtype(I64);
        let least = extreme(wide.clone(), Primitive::Min).await?;
        let span = extreme(wide.clone(), Primitive::Max).await?.wrapping_sub(least);
        let above = wide - least;
        // `(x - 1) & !x` masks the trailing zeros of `x`, so the least such mask has the low bits that no key uses.
        let unused = extreme((above.clone() - 1).bit_and(above.bit_xor(-1)).bit_and(i64::MAX), Primitive::Min).await?;
        let end = i64::BITS - span.leading_zeros();
        Ok(Self { least, bits: unused.count_ones().min(end)..end, ..self })
    }

    /// The sorting permutation: each sorted element's original index in its row. If `carried` is given, the result has
    /// its values at those indices instead.
    pub(crate) fn order(self, carried: Option<Tensor>) -> Result<Tensor> {
        self.sort(carried, false).map(|(order, _)| order)
    }

    /// Sorts a single row, and returns the permutation and the sorted words as vectors.
    pub(crate) fn sorted(self) -> Result<(Tensor, Tensor)> {
        let (order, words) = self.sort(None, true)?;
        Ok((order.view(-1)?, words.view(-1)?))
    }

    fn sort(mut self, carried: Option<Tensor>, needs_words: bool) -> Result<(Tensor, Tensor)> {
        let (device, layout) = (self.words.device().clone(), self.words.layout().clone());
        let (rows, len) = (layout.shape()[0], layout.shape()[1]);
        if layout.numel() == 0 {
            return Ok((Tensor::unwritten(layout, I32, &device)?, self.words));
        }
        if layout.offset() == 0 && device.target().has_radix_pass(len, layout.numel() * self.words.dtype().size()) {
            return self.sort_by_tiles(carried, needs_words);
        }
        // Comparing every pair takes a view of all pairs, which may have too many elements where `usize` has 32 bits.
        let is_short = len <= SHORT_SORT && isize::try_from(layout.numel().saturating_mul(len)).is_ok();
        let (passes, digit, chunk) =
            device.target().radix_sort(if is_short { len } else { len.max(SHORT_SORT + 1) }, self.bits.len() as u32);

        let mut order = carried.map_or_else(|| Tensor::arange(len, I32, &device), Ok)?.expand((rows, len))?;
        for pass in 0..passes {
            let ranks =
                if is_short { self.rank_pairs()? } else { self.rank(self.bits.start + pass * digit, digit, chunk)? };
            let moved = |data: &Tensor| {
                let result = Tensor::unwritten(layout.clone(), data.dtype(), &device)?;
                // Radix ranks are numbered across all rows, and those of a short sort within each row.
                match is_short {
                    true => result.scatter_distinct_(1, &ranks, data)?,
                    false => result.view(-1)?.exchange_with_all(1, &ranks, data, true)?,
                }
                Result::<_>::Ok(result)
            };
            order = moved(&order)?;
            if needs_words || pass + 1 < passes {
                self.words = moved(&self.words)?;
            }
        }
        Ok((order, self.words))
    }

    /// A GPU's form of [`sort`](Self::sort), with three ops for each digit of 8 bits.
    fn sort_by_tiles(mut self, mut order: Option<Tensor>, needs_words: bool) -> Result<(Tensor, Tensor)> {
        let (device, layout, dtype) = (self.words.device().clone(), self.words.layout().clone(), self.words.dtype());
        let (tiles, width) = (layout.shape()[1].div_ceil(RadixPass::TILE), RadixPass::BINS.ilog2());
        for shift in (self.bits.start..self.bits.end.max(self.bits.start + 1)).step_by(width as usize) {
            let digit = &(Expr::argument(dtype) - self.least).shift_right(shift).to_dtype(I32).compile(None)?.function;
            let pass = |layout, [ends, order, moved]: [Option<&Tensor>; 3]| {
                let [ends, order, moved] = [ends, order, moved].map(|list| list.map_or(Buffer::none(), Tensor::buffer));
                Tensor::produce(layout, I32, &device, |dst| {
                    device.run(&Op::radix_pass(RadixPass {
                        dst,
                        keys: self.words.operand(),
                        digit,
                        ends,
                        order,
                        moved,
                    }))
                })
            };
            let counts = pass(Layout::of(&[layout.shape()[0], tiles, RadixPass::BINS])?, [None; 3])?;
            let ends = if tiles > 1 { counts.running_count(1, false)? } else { counts };
            let is_needed = needs_words || shift + width < self.bits.end;
            let moved = is_needed.then(|| Tensor::unwritten(layout.clone(), dtype, &device)).transpose()?;
            order = Some(pass(layout.clone(), [Some(&ends), order.as_ref(), moved.as_ref()])?);
            self.words = moved.unwrap_or(self.words);
        }
        Ok((order.expect("there is at least one pass"), self.words))
    }

    /// Ranks short rows by comparing every pair: it counts the keys that are less, and those that are equal and
    /// earlier.
    fn rank_pairs(&self) -> Result<Tensor> {
        let len = self.words.shape()[1] as i128;
        let (own, other) = (self.words.unsqueeze(2)?, self.words.unsqueeze(1)?);
        let is_earlier = Expr::position(Layout::from_dims(&[(len, -1), (len, 1)], len - 1)?).lt(len as i64 - 1);
        let terms = is_earlier.where_cond(other.expr().le(&own), other.expr().lt(&own)).to_dtype(I32);
        Reduction::new(terms.clone(), 2, false)?.run(terms, Primitive::Add, |count| count)
    }

    /// Each key's index after a stable sort by the `width` bits that start at bit `shift`.
    fn rank(&self, shift: u32, width: u32, chunk: usize) -> Result<Tensor> {
        let (device, shape, bins) = (self.words.device(), self.words.shape(), 1 << width);
        let digits = (self.words.expr() - self.least).shift_right(shift).to_dtype(I32).compile(None)?;
        let histogram = |layout, starts: &Buffer| {
            Tensor::produce(layout, I32, device, |dst| {
                digits.with_values(shape, device, &|digits| {
                    device.run(&Op::histogram(DigitHistogram { dst, digits, bins, chunk, starts }))
                })
            })
        };
        let counts = histogram(Layout::of(&[shape[0] * bins * shape[1].div_ceil(chunk)])?, Buffer::none())?;
        histogram(self.words.layout().clone(), counts.running_count(0, true)?.buffer())
    }
}
