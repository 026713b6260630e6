//! Loads sharded tensors. Each member reads through the file, and keeps only its own part.

use std::path::Path;

use super::{Group, Sharded, ShardedSparse};
use crate::{
    base::{args::Int, error::Result, portion::Portion},
    io::LoadOptions,
};

fn portion(group: &Group) -> Portion {
    Portion { rank: group.rank(), size: group.size() }
}

impl Sharded {
    /// Loads a dense array from a `.npy`, `.npz` or `.safetensors` file, split along `dim`. No member holds more than its shard.
    ///
    /// The path may differ between the members, and the content must not. The errors are those of [`LoadOptions::load`].
    #[track_caller]
    pub fn load(path: impl AsRef<Path>, dim: impl Int, options: &LoadOptions, group: &Group) -> Result<Self> {
        group.call("load", &dim.wide(), || {
            Self::from_local(
                &options.load_slices(path.as_ref(), dim.wide(), portion(group), group.device())?,
                dim,
                group,
            )
        })
    }
}

impl ShardedSparse {
    /// Loads a Matrix Market file of coordinates, or SciPy's `.npz` in the CSR, CSC or COO format, split along `dim`.
    ///
    /// Each member keeps about an equal part of the entries, and sends them to their owners as [`from_coo`](Self::from_coo) does. It
    /// reads a Matrix Market file twice, and holds all the pointers of a compressed format.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>, dim: impl Int, options: &LoadOptions, group: &Group) -> Result<Self> {
        group.call("load", &dim.wide(), || {
            let listed = options.load_entries(path.as_ref(), portion(group), group.device())?;
            Self::from_coo(&listed.indices, &listed.values, &listed.shape[..], dim, group)
        })
    }
}
