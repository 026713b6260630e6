//! Reads one process's part of a file, for `distributed`.

use std::io::{self, Read};

use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::{self, Layout, PerDim},
        portion::Portion,
    },
    tensor::Tensor,
};

/// Some of the entries of a sparse tensor, as `from_coo` takes them. All entries at one place are in the order of the file, once the
/// processes' lists are joined.
pub(crate) struct Listed {
    pub indices: Tensor,
    pub values: Tensor,
    pub shape: PerDim<usize>,
}

/// Which slices of a dense array are kept.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slices {
    pub dim: i128,
    pub portion: Portion,
    /// How many of the slices are shared out, if not all.
    pub used: Option<usize>,
}

impl Slices {
    /// The layout of the slices, and a reader of their bytes alone. `reader` gives the elements of `whole` in the order of memory.
    pub(super) fn of<R: Read>(self, whole: &Layout, dtype: DType, reader: R) -> Result<(Layout, Runs<R>)> {
        if whole.rank() == 0 {
            bail!(Dim, "a scalar has no dimension to split");
        }
        let dim = layout::dim_of(self.dim, whole.shape())?;
        let (len, step) = (whole.shape()[dim], (whole.strides()[dim] as u64).saturating_mul(dtype.size() as u64));
        if let Some(used) = self.used.filter(|&used| used > len) {
            bail!(Format, "it has {len} elements, and the pointers end at {used}");
        }
        let own = self.portion.range(self.used.unwrap_or(len));
        let [skip, run, gap] = [own.start, own.len(), len - own.len()].map(|count| step.saturating_mul(count as u64));
        let layout = whole.narrow(dim as i128, own.start as i128, own.len() as i128)?.to_dense();
        Ok((layout, Runs { reader, skip, left: run, run, gap }))
    }
}

/// A reader that gives `run` bytes and skips `gap` bytes in turn.
pub(super) struct Runs<R> {
    reader: R,
    /// What is still to be skipped before the current run, and what is left of that.
    skip: u64,
    left: u64,
    run: u64,
    gap: u64,
}

impl<R: Read> Read for Runs<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 {
            (self.skip, self.left) = (self.gap, self.run);
        }
        self.skip -= io::copy(&mut self.reader.by_ref().take(self.skip), &mut io::sink())?;
        let count = self.reader.by_ref().take(self.left).read(bytes)?;
        self.left -= count as u64;
        Ok(count)
    }
}
