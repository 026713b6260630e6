//! The ops that give a sparse variable a new pattern. Their rules find out where each entry went.

use std::borrow::Borrow;

use super::{SparseVar, on};
use crate::{
    autograd::{Share, Step, Var, rules::positions},
    base::{
        args::{Int, Ints},
        dtype::DType::{I32, I64},
        error::{Result, bail},
    },
    observe::{call::named, copies},
    sparse::SparseTensor,
    tensor::{Tensor, index},
};

/// The row-major numbers in `shape` of `count` entries, from their coordinates. A dimension of size 1 ignores its own.
pub(super) fn numbers(coordinates: &[Tensor], shape: &[usize], count: usize, like: &SparseTensor) -> Result<Tensor> {
    let (mut terms, mut stride) = (Vec::new(), 1i64);
    for (list, &size) in coordinates.iter().rev().zip(shape.iter().rev()).filter(|(_, size)| **size != 1) {
        terms.push((list, stride));
        let Some(slower) = stride.checked_mul(size as i64) else {
            bail!(
                Limit,
                "the sizes of shape {shape:?} multiply to more than the limit of {} for this gradient",
                i64::MAX
            );
        };
        stride = slower;
    }
    index::linear(&terms, 0, count, I64, like.device())
}

/// The place among the stored values of the entry at each of `count` coordinates, or -1 if there is none. The coordinates may be
/// those of a shape that `pattern` broadcasts to.
pub(super) fn places(pattern: &SparseTensor, coordinates: &[Tensor], count: usize) -> Result<Tensor> {
    let wanted = numbers(coordinates, pattern.shape(), count, pattern)?;
    if pattern.nnz() == 0 {
        return wanted.full_like(-1);
    }
    let own = pattern.sorted(&numbers(&pattern.all_coordinates(), pattern.shape(), pattern.nnz(), pattern)?)?;
    let at = own.searchsorted(&wanted, false)?.minimum(pattern.nnz() - 1)?;
    let stored = pattern.sorted(&positions(&[pattern.nnz()], pattern.device())?)?;
    own.taken(0, &at)?.expr().eq(wanted).where_cond(stored.taken(0, &at)?, -1).eval()
}

/// Building. Each of several duplicates gets the gradient of their entry.
impl SparseVar {
    /// As [`SparseTensor::from_coo`].
    #[track_caller]
    pub fn from_coo(indices: &Tensor, values: &Var, shape: impl Ints) -> Result<Self> {
        values.device().call("from_coo", || {
            let out = SparseTensor::from_coo(indices, &values.value, shape)?;
            let pattern = out.clone();
            let rule = move |g: &Tensor, [indices]: [&Tensor; 1]| {
                g.taken(0, &places(&pattern, &indices.unbind(0)?, indices.size(1)?)?)
            };
            Ok(Step::default().rule(values.source(), [indices], rule).giving_sparse(out))
        })
    }

    /// As [`SparseTensor::from_csr`].
    #[track_caller]
    pub fn from_csr(pointers: &Tensor, columns: &Tensor, values: &Var, shape: impl Ints) -> Result<Self> {
        values.device().call("from_csr", || {
            let out = SparseTensor::from_csr(pointers, columns, &values.value, shape)?;
            Ok(decompressed(out.clone(), [pointers, columns], values).giving_sparse(out))
        })
    }

    /// As [`SparseTensor::from_csc`].
    #[track_caller]
    pub fn from_csc(pointers: &Tensor, rows: &Tensor, values: &Var, shape: impl Ints) -> Result<Self> {
        values.device().call("from_csc", || {
            let out = SparseTensor::from_csc(pointers, rows, &values.value, shape)?;
            Ok(decompressed(out.transpose(-2, -1)?, [pointers, rows], values).giving_sparse(out))
        })
    }
}

/// The rule of the values of `pattern`, which were given in compressed rows.
fn decompressed(pattern: SparseTensor, lists: [&Tensor; 2], values: &Var) -> Step {
    Step::default().rule(values.source(), lists, move |g, [pointers, columns]| {
        let ends = pointers.neighbours()?[1].expr().to_dtype(I32).packed()?;
        let rows = index::count_below(&ends, 1, columns.numel())?;
        let mut coordinates = index::unravel(rows, &pattern.shape()[..pattern.rank() - 1])?;
        coordinates.push(columns.alias());
        g.taken(0, &places(&pattern, &coordinates, columns.numel())?)
    })
}

impl Var {
    /// As [`Tensor::to_sparse`]. An element that was 0 gets a gradient of 0.
    #[track_caller]
    pub fn to_sparse(&self) -> Result<SparseVar> {
        named("to_sparse", || {
            let out = self.value.to_sparse()?;
            let pattern = out.clone();
            Ok(Step::default().rule(self.source(), [], move |g, []| on(&pattern, g)?.to_dense()).giving_sparse(out))
        })
    }
}

type Rearrangement<'a> = &'a dyn Fn(&[SparseTensor]) -> Result<SparseTensor>;

/// Selecting, joining and adding.
impl SparseVar {
    /// The public call `name`, whose result holds copies of the parts' values.
    #[track_caller]
    fn moved(name: &'static str, parts: &[&Self], op: Rearrangement<'_>) -> Result<Self> {
        named(name, || {
            let out = op(&Vec::from_iter(parts.iter().map(|part| part.value.clone())))?;
            if !parts.iter().any(|part| part.requires_grad()) {
                return Ok(Self::constant(&out));
            }
            let all = copies::ignore(|| Var::cat(&Vec::from_iter(parts.iter().map(|part| &part.stored)), 0))?;
            let on_positions = |positions: &Tensor| {
                let mut start = 0;
                let own = parts.iter().map(|part| {
                    start += part.nnz();
                    on(&part.value, positions.narrow(0, start - part.nnz(), part.nnz())?)
                });
                Ok(op(&own.collect::<Result<Vec<_>>>()?)?.stored().alias())
            };
            Ok(Step::default().moving(all.source(), (all.shape(), all.device()), &on_positions)?.giving_sparse(out))
        })
    }

    /// As [`SparseTensor::coalesce`].
    #[track_caller]
    pub fn coalesce(&self) -> Result<Self> {
        named("coalesce", || {
            let (out, pattern) = (self.value.coalesce()?, self.value.clone());
            Ok(Step::default().rule(self.stored.source(), [], move |g, []| pattern.unsorted(g)).giving_sparse(out))
        })
    }

    /// As [`SparseTensor::select`].
    #[track_caller]
    pub fn select(&self, dim: impl Int, index: impl Int) -> Result<Self> {
        Self::moved("select", &[self], &|x| x[0].select(dim, index))
    }

    /// As [`SparseTensor::index_select`].
    #[track_caller]
    pub fn index_select(&self, dim: impl Int, index: &Tensor) -> Result<Self> {
        Self::moved("index_select", &[self], &|x| x[0].index_select(dim, index))
    }

    /// As [`SparseTensor::stack`].
    #[track_caller]
    pub fn stack(variables: &[impl Borrow<Self>], dim: impl Int) -> Result<Self> {
        Self::moved("stack", &Vec::from_iter(variables.iter().map(Borrow::borrow)), &|parts| {
            SparseTensor::stack(parts, dim)
        })
    }

    /// As [`SparseTensor::block_diag`].
    #[track_caller]
    pub fn block_diag(matrices: &[impl Borrow<Self>]) -> Result<Self> {
        Self::moved("block_diag", &Vec::from_iter(matrices.iter().map(Borrow::borrow)), &|parts| {
            SparseTensor::block_diag(parts)
        })
    }

    /// As [`SparseTensor::diagonal`].
    #[track_caller]
    pub fn diagonal(&self, offset: impl Int, dim1: impl Int, dim2: impl Int) -> Result<Var> {
        self.device().call("diagonal", || {
            let (out, mut step) = (self.value.diagonal(offset, dim1, dim2)?, Step::default());
            if self.requires_grad() {
                // Counting from 1 tells an entry from the zeros between.
                let numbered = on(&self.value, positions(&[self.nnz()], self.device())? + 1)?;
                let from = numbered.diagonal(offset, dim1, dim2)?.sub(1)?;
                step = step.rule(self.stored.source(), [&from], |g, [from]| Share::some_elements(from, g));
            }
            Ok(step.giving(out))
        })
    }

    /// As [`SparseTensor::add`].
    #[track_caller]
    pub fn add(&self, other: &Self) -> Result<Self> {
        named("add", || {
            let out = self.value.add(&other.value)?;
            let rule = |step: Step, term: &Self| {
                let (sum, own) = (out.clone(), term.value.clone());
                step.rule(term.stored.source(), [], move |g, []| match sum.shares_entries(&own) {
                    true => Ok(g.alias()),
                    false => g.taken(0, &places(&sum, &own.all_coordinates(), own.nnz())?),
                })
            };
            Ok([self, other].into_iter().fold(Step::default(), rule).giving_sparse(out))
        })
    }

    /// As [`SparseTensor::sub`].
    #[track_caller]
    pub fn sub(&self, other: &Self) -> Result<Self> {
        named("sub", || self.add(&other.neg()?))
    }
}
