//! Groups, and the functions that make sharded arrays, which `lockstride.distributed` exports.

mod dense;
mod group;
mod sparse;

use std::path::PathBuf;

use lockstride::{
    DType as Inner,
    distributed::{Sharded, ShardedSparse},
    io::LoadOptions,
};
use pyo3::prelude::*;

pub use self::{dense::ShardedArray, group::Group, sparse::ShardedSparseArray};
use crate::{
    array::Array,
    call::{Outcome, functions, raise},
    dtype::{DEFAULT_FLOAT, DType},
    files::options,
    operand::Ints,
    ops::index,
    random::Generator,
    sparse::Factor,
};

/// A dense or a sparse sharded array as a result.
#[derive(IntoPyObject)]
#[allow(clippy::large_enum_variant, reason = "it only carries a result to Python")]
enum Either {
    Dense(ShardedArray),
    Sparse(ShardedSparseArray),
}

/// Raises in all members if any is about to lose a gradient.
fn check_constant(requires_grad: bool, group: &lockstride::distributed::Group) -> Outcome<()> {
    group.together(|| {
        if requires_grad {
            raise!(
                PyRuntimeError,
                "this would lose the gradient; call `detach()` first. A sparse array takes values with a gradient by `with_values`"
            );
        }
        Ok(())
    })
}

functions! {
    /// Each member keeps its part of a dense or sparse array that all of them hold. A sparse one is cut to balance its entries.
    #[pyo3(signature = (x, group, /, *, axis = 0))]
    fn from_whole(x: Factor<'_>, group: &Group, axis: i64) -> Either {
        match x {
            Factor::Dense(x) => Sharded::from_whole(x, axis, &group.0).map(|x| Either::Dense(x.into())),
            Factor::Sparse(x) => {
                check_constant(x.requires_grad(), &group.0)?;
                ShardedSparse::from_whole(x.value(), axis, &group.0).map(|x| Either::Sparse(x.into()))
            }
        }
    }

    /// Joins the members' dense or sparse arrays along `axis` in the order of their ranks, without moving them.
    #[pyo3(signature = (x, group, /, *, axis = 0))]
    fn from_local(x: Factor<'_>, group: &Group, axis: i64) -> Either {
        match x {
            Factor::Dense(x) => Sharded::from_local(x, axis, &group.0).map(|x| Either::Dense(x.into())),
            Factor::Sparse(x) => ShardedSparse::from_local(x, axis, &group.0).map(|x| Either::Sparse(ShardedSparseArray(x))),
        }
    }

    /// As `sparse.from_coo` of all members' entries, which are sent to their owners.
    #[pyo3(signature = (indices, values, shape, group, /, *, axis = 0))]
    fn sharded_from_coo(indices: &Array, values: &Array, shape: Ints, group: &Group, axis: i64) -> ShardedSparseArray {
        check_constant(values.requires_grad(), &group.0)?;
        ShardedSparse::from_coo(&group.0.together(|| index(indices))?, values.value(), &shape.0[..], axis, &group.0)
    }

    /// Each member loads its own slices of a dense array in a `.npy`, `.npz` or `.safetensors` file.
    #[pyo3(signature = (path, group, /, *, axis = 0, key = None, dtype = None))]
    fn sharded_load(path: PathBuf, group: &Group, axis: i64, key: Option<String>, dtype: Option<DType>) -> ShardedArray {
        Sharded::load(path, axis, &key.into_iter().fold(options(dtype), LoadOptions::key), &group.0)
    }

    /// Each member loads its own part of a sparse array in a Matrix Market file, or in SciPy's `.npz`.
    #[pyo3(signature = (path, group, /, *, axis = 0, dtype = None))]
    fn load_sparse(path: PathBuf, group: &Group, axis: i64, dtype: Option<DType>) -> ShardedSparseArray {
        ShardedSparse::load(path, axis, &options(dtype), &group.0)
    }

    /// Each member's part of `lockstride.rand`. All pass equal generators.
    #[pyo3(signature = (shape, generator, group, *, axis = 0, dtype = None))]
    fn sharded_rand(shape: Ints, generator: &Generator, group: &Group, axis: i64, dtype: Option<DType>) -> ShardedArray {
        generator.unlocked(|state| Sharded::rand(&shape.0[..], axis, dtype.map_or(DEFAULT_FLOAT, |dtype| dtype.0), state, &group.0))
    }

    /// Each member's part of `lockstride.randn`.
    #[pyo3(signature = (shape, generator, group, *, axis = 0, dtype = None))]
    fn sharded_randn(shape: Ints, generator: &Generator, group: &Group, axis: i64, dtype: Option<DType>) -> ShardedArray {
        generator.unlocked(|state| Sharded::randn(&shape.0[..], axis, dtype.map_or(DEFAULT_FLOAT, |dtype| dtype.0), state, &group.0))
    }

    /// Each member's part of `lockstride.randint`.
    #[pyo3(signature = (low, high, shape, generator, group, *, axis = 0, dtype = None))]
    fn sharded_randint(low: i64, high: i64, shape: Ints, generator: &Generator, group: &Group, axis: i64, dtype: Option<DType>) -> ShardedArray {
        generator.unlocked(|state| Sharded::randint(low, high, &shape.0[..], axis, dtype.map_or(Inner::I64, |dtype| dtype.0), state, &group.0))
    }
}
