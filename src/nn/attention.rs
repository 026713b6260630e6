//! Scaled dot-product attention, for a few queries at a time.

use std::ops::Range;

use super::{check_float, check_parameter, unrounded};
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::{self, Layout},
    },
    tensor::{Tensor, expr::Expr},
};

/// How many queries have their scores in memory at once. It is part of the formula, since a causal group leaves out the keys after its
/// last, whose values might not be finite.
const QUERIES: usize = 128;

/// The options of [`scaled_dot_product_attention`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "options do nothing until a call is given them"]
pub struct AttentionOptions<'a> {
    scale: Option<f64>,
    causal: Option<usize>,
    key_ranges: Option<&'a [Range<usize>]>,
    mask: Option<&'a Tensor>,
}

impl<'a> AttentionOptions<'a> {
    /// PyTorch's defaults: every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// The factor of the scores. The default is one over the root of a key's width.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Lets query `i` see only the keys up to `first + i`. PyTorch's `is_causal` is 0, and with a cache it is the number of earlier keys.
    #[doc(alias = "is_causal")]
    pub fn causal(self, first: usize) -> Self {
        Self { causal: Some(first), ..self }
    }

    /// The keys of each sequence, with one range for each index of the first dimension. The keys and values outside it are never read, and
    /// the result has the bits that the sequence would have without its padding.
    pub fn key_ranges(self, ranges: &'a [Range<usize>]) -> Self {
        Self { key_ranges: Some(ranges), ..self }
    }

    /// A tensor that broadcasts to the scores. A bool one is true for the keys that a query sees, and a float one is added to the scores.
    #[doc(alias = "attn_mask")]
    pub fn mask(self, mask: &'a Tensor) -> Self {
        Self { mask: Some(mask), ..self }
    }
}

/// `softmax(query · keyᵀ · scale) · value`, for shapes `[.., L, E]`, `[.., S, E]` and `[.., S, V]` whose leading dimensions broadcast.
/// The result is a contiguous `[.., L, V]`. Keys and values may be f16 or bf16 where the queries are f32.
///
/// It never holds all the scores, but only those of 128 queries of each head. If the values are finite, a query that sees no key gives
/// zeros, and a query's bits do not depend on the other queries, so decoding with a cache gives those of one long prompt.
///
/// ```
/// use lockstride::{DType, Device, Tensor, nn};
///
/// let device = Device::best()?;
/// let (zeros, values) = (Tensor::zeros([1, 3, 1], DType::F32, &device)?, Tensor::from_slice(&[f32::NAN, 2., 4.], [1, 3, 1], &device)?);
/// // The first position is padding.
/// let ranges = [1..3];
/// let options = nn::AttentionOptions::new().causal(0).key_ranges(&ranges);
/// assert_eq!(nn::scaled_dot_product_attention(&zeros, &zeros, &values, options)?.to_vec::<f32>()?, [0., 2., 3.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[track_caller]
pub fn scaled_dot_product_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    options: AttentionOptions<'_>,
) -> Result<Tensor> {
    query.device().call("scaled_dot_product_attention", || {
        check_float(query)?;
        check_parameter("key", key, query).and(check_parameter("value", value, query))?;
        let (batch, [queries, keys, width, value_width]) = match (query.shape(), key.shape(), value.shape()) {
            (&[ref a @ .., l, e], &[ref b @ .., s, key_width], &[ref c @ .., values, v])
                if [e, s] == [key_width, values] =>
            {
                (layout::broadcast(&layout::broadcast(a, b)?, c)?, [l, s, e, v])
            }
            (q, k, v) => bail!(Shape, "shapes {q:?}, {k:?} and {v:?} are not [.., L, E], [.., S, E] and [.., S, V]"),
        };
        let shape = |matrix: [usize; 2]| [&batch[..], &matrix].concat();
        if let Some(mask) = options.mask.filter(|mask| mask.dtype() != DType::Bool) {
            check_parameter("mask", mask, query)?;
        }
        let whole = Sequences {
            query: query.expand(shape([queries, width]))?,
            key: key.expand(shape([keys, width]))?,
            value: value.expand(shape([keys, value_width]))?,
            mask: options
                .mask
                .map(|mask| mask.expand(shape([queries, keys])))
                .transpose()
                .map_err(|error| error.at("the mask"))?,
            out: Tensor::unwritten(Layout::of(&shape([queries, value_width]))?, query.dtype(), query.device())?,
        };
        let scale = options.scale.unwrap_or(1.0 / (width.max(1) as f64).sqrt());
        let Some(ranges) = options.key_ranges else {
            return whole.attend(0..keys, options.causal, scale).map(|()| whole.out);
        };
        if batch.first() != Some(&ranges.len()) {
            bail!(
                Shape,
                "there are {} key ranges, and the first of the leading dimensions {batch:?} must have as many",
                ranges.len()
            );
        }
        if let Some(range) = ranges.iter().find(|range| range.start > range.end || range.end > keys) {
            bail!(Index, "the key range {range:?} does not lie within {keys} keys");
        }
        let mut first = 0;
        for alike in ranges.chunk_by(|a, b| a == b) {
            whole.part(first, alike.len())?.attend(alike[0].clone(), options.causal, scale)?;
            first += alike.len();
        }
        Ok(whole.out)
    })
}

/// The operands and the result, with the same leading dimensions.
struct Sequences {
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Option<Tensor>,
    out: Tensor,
}

impl Sequences {
    fn part(&self, first: usize, count: usize) -> Result<Self> {
        let [query, key, value, out] =
            [&self.query, &self.key, &self.value, &self.out].map(|tensor| tensor.narrow(0, first, count));
        let mask = self.mask.as_ref().map(|mask| mask.narrow(0, first, count)).transpose()?;
        Ok(Self { query: query?, key: key?, value: value?, mask, out: out? })
    }

    /// Writes the result for one range of keys. Every sum numbers its terms from the start of that range.
    fn attend(&self, keys: Range<usize>, causal: Option<usize>, scale: f64) -> Result<()> {
        let (queries, product) = (self.query.size(-2)?, unrounded(&self.query));
        let blind = if keys.is_empty() {
            queries
        } else {
            causal.map_or(0, |first| keys.start.saturating_sub(first).min(queries))
        };
        self.out.narrow(-2, 0, blind)?.fill_(0)?;
        for start in (blind..queries).step_by(QUERIES).take_while(|_| self.out.numel() > 0) {
            // The first query sees `fewest` keys, and the last one `most`.
            let count = QUERIES.min(queries - start);
            let seen_by = |query: usize| {
                causal.map_or(keys.end, |first| keys.end.min(first.saturating_add(query + 1))) - keys.start
            };
            let (fewest, most) = (seen_by(start), seen_by(start + count - 1));
            let [key, value] = [&self.key, &self.value].map(|tensor| tensor.narrow(-2, keys.start, most));
            let mut scores =
                self.query.narrow(-2, start, count)?.matmul_with(key?.transpose(-2, -1)?, product)? * scale;
            if let Some(mask) = &self.mask {
                let mask = mask.narrow(-2, start, count)?.narrow(-1, keys.start, most)?.expr();
                scores = match mask.compile(None)?.dtype() {
                    DType::Bool => mask.where_cond(scores, f64::NEG_INFINITY),
                    dtype => scores + mask.to_dtype(dtype.working()),
                };
            }
            if fewest < most {
                // Each row is the one before, moved by one key, so one vector holds the whole mask.
                let is_seen =
                    Tensor::generate(most + count - 1, self.out.device(), |at: Expr| Ok(at.lt(fewest + count - 1)))?;
                let is_seen = is_seen
                    .with_layout(Layout::from_dims(&[(count as i128, -1), (most as i128, 1)], count as i128 - 1)?);
                scores = is_seen.expr().where_cond(scores, f64::NEG_INFINITY);
            }
            let (weights, out) = (scores.clone().softmax(-1)?, self.out.narrow(-2, start, count)?);
            if self.mask.is_some() {
                weights.masked_fill_(scores.amax(-1, true)?.expr().eq(f64::NEG_INFINITY), 0)?;
            }
            if weights.dtype() == out.dtype() {
                weights.matmul_into_with(value?, &out, product)?;
            } else {
                out.assign(weights.matmul_with(value?, product)?.expr().to_dtype(out.dtype()))?;
            }
        }
        Ok(())
    }
}
