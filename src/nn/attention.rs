//! Scaled dot-product attention, for a few queries at a time.

use std::ops::Range;

use super::{check_float, check_parameter, unrounded};
use crate::{
    autograd::{Input, Share, Step, TensorLike, product},
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::{self, Layout, PerDim},
    },
    tensor::{Tensor, expr::Expr},
};

/// How many queries have their scores in memory at once. It is part of the formula, since a causal group leaves out the keys after its
/// last, whose values might not be finite.
const QUERIES: usize = 128;

/// The options of [`scaled_dot_product_attention`].
#[derive(Debug)]
#[must_use = "options do nothing until a call is given them"]
pub struct AttentionOptions<'a, T = Tensor> {
    scale: Option<f64>,
    causal: Option<usize>,
    key_ranges: Option<&'a [Range<usize>]>,
    mask: Option<&'a T>,
}

// Deriving these would ask the same of `T`.
impl<T> Copy for AttentionOptions<'_, T> {}

impl<T> Clone for AttentionOptions<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Default for AttentionOptions<'_, T> {
    fn default() -> Self {
        Self { scale: None, causal: None, key_ranges: None, mask: None }
    }
}

impl<'a, T> AttentionOptions<'a, T> {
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
    pub fn mask(self, mask: &'a T) -> Self {
        Self { mask: Some(mask), ..self }
    }
}

/// `softmax(query · keyᵀ · scale) · value`, for shapes `[.., L, E]`, `[.., S, E]` and `[.., S, V]` whose leading dimensions broadcast.
/// The result is a contiguous `[.., L, V]`. Keys and values may be f16 or bf16 where the queries are f32.
///
/// It never holds all the scores, but only those of 128 queries of each head, and its gradient computes them again. If the values are finite, a query that sees no key gives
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
pub fn scaled_dot_product_attention<T: TensorLike>(
    query: &T,
    key: &T,
    value: &T,
    options: AttentionOptions<'_, T>,
) -> Result<T> {
    let AttentionOptions { scale, causal, key_ranges, mask } = options;
    let inputs = Vec::from_iter([query, key, value].into_iter().chain(mask).map(T::input));
    query.device().call("scaled_dot_product_attention", || {
        let operands = Vec::from_iter(inputs.iter().map(|input| input.value));
        let (attention, out) = Attention::run(&operands, AttentionOptions { scale, causal, key_ranges, mask: None })?;
        T::recorded(out, |_| Ok(attention.rules(&inputs)))
    })
}

/// The plan of one call. Its operands are the queries, the keys, the values, and the mask if there is one.
struct Attention {
    /// The shape of each operand, with all the leading dimensions.
    shapes: [PerDim<usize>; 4],
    scale: f64,
    blocks: Vec<Block>,
}

/// Some queries, and the keys that any of them sees. Every sum numbers its terms from the first of those keys.
struct Block {
    /// The indices along the first dimension, unless all have the same keys.
    sequences: Option<Range<usize>>,
    queries: Range<usize>,
    keys: Range<usize>,
    /// How many keys the first query sees. Each later one sees one more, as far as they go.
    fewest: usize,
}

impl Block {
    fn part(&self, tensor: &Tensor, rows: &Range<usize>) -> Result<Tensor> {
        let own = self
            .sequences
            .iter()
            .try_fold(tensor.alias(), |tensor, range| tensor.narrow(0, range.start, range.len()))?;
        own.narrow(-2, rows.start, rows.len())
    }

    /// Its part of a tensor in the shape of the scores.
    fn scores(&self, tensor: &Tensor) -> Result<Tensor> {
        self.part(tensor, &self.queries)?.narrow(-1, self.keys.start, self.keys.len())
    }
}

impl Attention {
    fn run(operands: &[&Tensor], options: AttentionOptions<'_>) -> Result<(Self, Tensor)> {
        let [query, key, value] = [0, 1, 2].map(|at| operands[at]);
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
        if let Some(mask) = operands.get(3).filter(|mask| mask.dtype() != DType::Bool) {
            check_parameter("mask", mask, query)?;
        }
        let shape = |matrix: [usize; 2]| PerDim::from_iter(batch.iter().copied().chain(matrix));
        let mut this = Self {
            shapes: [[queries, width], [keys, width], [keys, value_width], [queries, keys]].map(shape),
            scale: options.scale.unwrap_or(1.0 / (width.max(1) as f64).sqrt()),
            blocks: Vec::new(),
        };
        let operands = this.expanded(operands.iter().copied())?;
        let out = Tensor::unwritten(Layout::of(&shape([queries, value_width]))?, query.dtype(), query.device())?;
        let queries = if out.numel() > 0 { queries } else { 0 };
        match options.key_ranges {
            None => this.plan(None, queries, 0..keys, options.causal),
            Some(ranges) => {
                check_ranges(ranges, &batch, keys)?;
                let mut first = 0;
                for alike in ranges.chunk_by(|a, b| a == b) {
                    this.plan(Some(first..first + alike.len()), queries, alike[0].clone(), options.causal);
                    first += alike.len();
                }
            }
        }
        for block in &this.blocks {
            let out = block.part(&out, &block.queries)?;
            if block.keys.is_empty() {
                out.fill_(0)?;
                continue;
            }
            let (weights, value) = (this.weights(block, &operands)?, block.part(&operands[2], &block.keys)?);
            if weights.dtype() == out.dtype() {
                weights.matmul_into_with(value, &out, unrounded(query))?;
            } else {
                out.assign(weights.matmul_with(value, unrounded(query))?.expr().to_dtype(out.dtype()))?;
            }
        }
        Ok((this, out))
    }

    fn expanded<'a>(&self, operands: impl Iterator<Item = &'a Tensor>) -> Result<Vec<Tensor>> {
        let named = operands.zip(&self.shapes).zip(["the query", "the key", "the value", "the mask"]);
        named.map(|((operand, shape), name)| operand.expand(&shape[..]).map_err(|error| error.at(name))).collect()
    }

    /// Adds the blocks of sequences that have one range of keys. The queries that see no key make a block of their own.
    fn plan(&mut self, sequences: Option<Range<usize>>, queries: usize, keys: Range<usize>, causal: Option<usize>) {
        let blind = if keys.is_empty() {
            queries
        } else {
            causal.map_or(0, |first| keys.start.saturating_sub(first).min(queries))
        };
        let end_for = |query: usize| causal.map_or(keys.end, |first| keys.end.min(first.saturating_add(query + 1)));
        self.blocks.extend((blind > 0).then(|| Block {
            sequences: sequences.clone(),
            queries: 0..blind,
            keys: 0..0,
            fewest: 0,
        }));
        self.blocks.extend((blind..queries).step_by(QUERIES).map(|start| {
            let end = queries.min(start + QUERIES);
            let fewest = end_for(start) - keys.start;
            Block { sequences: sequences.clone(), queries: start..end, keys: keys.start..end_for(end - 1), fewest }
        }));
    }

    /// The softmax of a block's scores, in the working dtype.
    fn weights(&self, block: &Block, operands: &[Tensor]) -> Result<Tensor> {
        let (query, key) = (block.part(&operands[0], &block.queries)?, block.part(&operands[1], &block.keys)?);
        let mut scores = query.matmul_with(key.transpose(-2, -1)?, unrounded(&query))? * self.scale;
        if let Some(mask) = operands.get(3) {
            scores = match block.scores(mask)? {
                mask if mask.dtype() == DType::Bool => mask.expr().where_cond(scores, f64::NEG_INFINITY),
                mask => scores + mask.expr().to_dtype(mask.dtype().working()),
            };
        }
        let (count, most) = (block.queries.len(), block.keys.len());
        if block.fewest < most {
            // Each row is the one before, moved by one key, so one vector holds the whole mask.
            let is_seen =
                Tensor::generate(most + count - 1, query.device(), |at: Expr| Ok(at.lt(block.fewest + count - 1)))?;
            let is_seen =
                is_seen.with_layout(Layout::from_dims(&[(count as i128, -1), (most as i128, 1)], count as i128 - 1)?);
            scores = is_seen.expr().where_cond(scores, f64::NEG_INFINITY);
        }
        let weights = scores.clone().softmax(-1)?;
        if operands.len() > 3 {
            weights.masked_fill_(scores.amax(-1, true)?.expr().eq(f64::NEG_INFINITY), 0)?;
        }
        Ok(weights)
    }

    fn rules(self, inputs: &[Input<'_>]) -> Step {
        let (sources, needs): (Vec<_>, Vec<_>) = inputs.iter().map(|input| (input.source, input.value)).unzip();
        Step::default().joint(&sources, &needs, Box::new(move |g, saved, wanted| self.shares(g, saved, wanted)))
    }

    fn shares(&self, g: &Tensor, saved: &[Tensor], wanted: &[bool]) -> Result<Vec<Option<Share>>> {
        let operands = self.expanded(saved.iter())?;
        let zeros = |(shape, &is_wanted): (&PerDim<usize>, &bool)| {
            is_wanted.then(|| Tensor::zeros(&shape[..], g.dtype().working(), g.device())).transpose()
        };
        let shares = self.shapes.iter().zip(wanted).map(zeros).collect::<Result<Vec<_>>>()?;
        for block in self.blocks.iter().filter(|block| !block.keys.is_empty()) {
            let (queries, keys) =
                (|tensor| block.part(tensor, &block.queries), |tensor| block.part(tensor, &block.keys));
            let (weights, g) = (self.weights(block, &operands)?, queries(g)?);
            if let Some(share) = &shares[2] {
                keys(share)?.add_(product(&weights.transpose(-2, -1)?, &g, false)?)?;
            }
            let of_scores = product(&g, &keys(&operands[2])?.transpose(-2, -1)?, false)?;
            of_scores.assign((&of_scores - (&of_scores * &weights).sum(-1, true)?) * weights)?;
            if let Some(share) = &shares[0] {
                queries(share)?.assign(product(&of_scores, &keys(&operands[1])?, false)? * self.scale)?;
            }
            if let Some(share) = &shares[1] {
                keys(share)?
                    .add_(product(&of_scores.transpose(-2, -1)?, &queries(&operands[0])?, false)? * self.scale)?;
            }
            if let Some(Some(share)) = shares.get(3) {
                block.scores(share)?.assign(of_scores)?;
            }
        }
        Ok(shares.into_iter().map(|share| share.map(Share::from)).collect())
    }
}

fn check_ranges(ranges: &[Range<usize>], batch: &[usize], keys: usize) -> Result<()> {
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
    Ok(())
}
