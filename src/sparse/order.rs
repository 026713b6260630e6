//! Sorts and compares coordinates in row-major order, even where a linear index would overflow.

use crate::{
    base::{dtype::DType, error::Result},
    runtime::Device,
    tensor::{
        Tensor,
        expr::Expr,
        index::{self, Keys},
    },
};

/// Lists of `count` coordinates, each with the size of its dimension. The slowest comes first.
pub(super) struct Coordinates<'a> {
    pub dims: Vec<(&'a Tensor, usize)>,
    pub count: usize,
    pub device: &'a Device,
}

/// One word of a sort key: the row-major indices over some neighbouring dimensions, which are all below `bound`.
pub(super) struct Word {
    pub numbers: Tensor,
    pub bound: u64,
}

fn dtype_below(bound: i64) -> DType {
    index::dtype_for(usize::try_from(bound).unwrap_or(usize::MAX))
}

impl Coordinates<'_> {
    /// Packs the coordinates into one or more words, the least significant first. A new word starts where an i64 would
    /// overflow.
    pub(super) fn words(&self) -> Result<Vec<Word>> {
        let mut groups = vec![(Vec::new(), 1i64)];
        for &(list, size) in self.dims.iter().rev().filter(|(_, size)| *size > 1) {
            let last = groups.len() - 1;
            match groups[last] {
                (ref mut terms, ref mut bound) if let Some(grown) = bound.checked_mul(size as i64) => {
                    terms.push((list, std::mem::replace(bound, grown)))
                }
                _ => groups.push((vec![(list, 1)], size as i64)),
            }
        }
        let word = |(terms, bound): (Vec<_>, i64)| {
            let numbers = match terms[..] {
                [(list, _)] => Tensor::alias(list),
                _ => index::linear(&terms, 0, self.count, dtype_below(bound), self.device)?,
            };
            Ok(Word { numbers, bound: bound as u64 })
        };
        groups.into_iter().map(word).collect()
    }
}

/// The permutation that sorts the entries stably: for each sorted position, the entry's original index.
pub(super) fn sort(words: Vec<Word>) -> Result<Tensor> {
    let mut places: Option<Tensor> = None;
    for Word { numbers, bound } in words {
        let numbers = places.as_ref().map_or(Ok(numbers.alias()), |places| numbers.taken(0, places))?;
        places = Some(Keys::below(&numbers, bound)?.order(places)?.view(-1)?);
    }
    Ok(places.expect("there is at least one word"))
}

/// As [`sort`], with the words in their new order.
pub(super) fn sorted(words: Vec<Word>) -> Result<(Tensor, Vec<Word>)> {
    if let [Word { ref numbers, bound }] = words[..] {
        let (places, numbers) = Keys::below(numbers, bound)?.sorted()?;
        return Ok((places, vec![Word { numbers, bound }]));
    }
    let places = sort(words.iter().map(|word| Word { numbers: word.numbers.alias(), ..*word }).collect())?;
    let words = words
        .iter()
        .map(|word| Ok(Word { numbers: word.numbers.taken(0, &places)?, ..*word }))
        .collect::<Result<_>>()?;
    Ok((places, words))
}

/// Packs a user's `[rank, entries]` indices into one word, and tells whether it rises throughout. This checks them too, with a
/// single wait. It gives `None` if one is outside `shape`, if they need several words, or if there are not two entries.
pub(super) async fn linearised(indices: &Tensor, shape: &[usize]) -> Result<Option<(Word, bool)>> {
    let bound = shape.iter().try_fold(1i64, |bound, &size| bound.checked_mul(size as i64));
    let (Some(bound @ 1..), true) = (bound, indices.shape()[1] >= 2 && !shape.is_empty()) else { return Ok(None) };
    let (mut number, mut spare) = (Expr::wrapped(0, DType::I64), Expr::wrapped(0, DType::I64));
    for (dim, &size) in shape.iter().enumerate() {
        let own = indices.select(0, dim)?.expr().to_dtype(DType::I64);
        // One of the two distances to the ends is negative if the index is outside.
        spare = spare.minimum(&own).minimum(Expr::wrapped(size as i64 - 1, DType::I64) - &own);
        number = number * size + own;
    }
    let numbers = spare.lt(0).where_cond(-1, number).to_dtype(dtype_below(bound)).packed()?;
    let [earlier, later] = numbers.neighbours()?;
    let rises = later.expr().gt(&earlier).to_dtype(DType::I32);
    let worst = earlier.expr().minimum(later).lt(0).where_cond(-1, rises).amin((), false)?.item_async::<i32>().await?;
    Ok((worst >= 0).then_some((Word { numbers, bound: bound as u64 }, worst > 0)))
}

/// For each entry after the first, whether it comes strictly after the one before.
pub(super) fn rises(words: &[Word]) -> Result<Expr> {
    let mut rises: Option<Expr> = None;
    for Word { numbers, .. } in words {
        let [earlier, later] = numbers.neighbours()?;
        let (is_greater, is_equal) = (later.expr().gt(&earlier), later.expr().eq(earlier));
        rises = Some(match rises {
            None => is_greater,
            Some(faster) => is_equal.where_cond(faster, is_greater),
        });
    }
    Ok(rises.expect("there is at least one word"))
}
