//! Fills a new tensor from its start, through a small buffer on the host. Every reader uses it, so that none holds a file's
//! data whole.

use crate::{
    backends::executor::WORD,
    base::{dtype::DType, error::Result, layout::Layout},
    ir::Buffer,
    runtime::Device,
    tensor::Tensor,
};

/// The bytes that gather on the host before they are sent.
pub(super) const PIECE: usize = 1 << 20;

pub(super) struct Upload<'a> {
    device: &'a Device,
    buffer: Buffer,
    dtype: DType,
    sent: usize,
    pending: Vec<u8>,
}

impl<'a> Upload<'a> {
    /// Allocates room for `capacity` elements on the device.
    pub(super) fn new(capacity: usize, dtype: DType, device: &'a Device) -> Result<Self> {
        Ok(Self { device, buffer: device.allocate(capacity, dtype.size())?, dtype, sent: 0, pending: Vec::new() })
    }

    /// The number of elements so far.
    pub(super) fn len(&self) -> usize {
        (self.sent + self.pending.len()) / self.dtype.size()
    }

    /// Appends the element that has these bits.
    pub(super) fn push(&mut self, bits: u64) -> Result<()> {
        self.extend(&bits.to_le_bytes()[..self.dtype.size()])
    }

    /// Appends the bytes of whole elements.
    pub(super) fn extend(&mut self, bytes: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        if self.pending.len() >= PIECE {
            let words = self.pending.len() / WORD * WORD;
            self.device.write(&self.buffer, self.sent, &self.pending[..words])?;
            self.pending.drain(..words);
            self.sent += words;
        }
        Ok(())
    }

    /// Sends the rest, and gives a view of the elements so far.
    pub(super) fn tensor(&self, layout: Layout) -> Result<Tensor> {
        let mut words = self.pending.clone();
        words.resize(words.len().next_multiple_of(WORD).min(self.buffer.bytes() - self.sent), 0);
        self.device.write(&self.buffer, self.sent, &words)?;
        Ok(Tensor::from_buffer(self.buffer.clone(), layout, self.dtype, self.device))
    }
}
