//! Sorts and compares coordinates in row-major order, even where a linear index would overflow.

use crate::{
    base::error::Result,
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
    pub bound: usize,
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
                _ => index::linear(&terms, 0, self.count, index::dtype_for(bound as usize), self.device)?,
            };
            Ok(Word { numbers, bound: bound as usize })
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
