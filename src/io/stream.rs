//! The file input and output that all formats share: reads that do not trust a claimed size, and atomic saves.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, Write},
    path::Path,
};

use crate::base::{
    error::{Error, Result, error},
    file, host,
};

/// Deflate's highest compression ratio.
pub(super) const MAX_RATIO: u64 = 1032;

/// A file, or its bytes in memory.
pub(super) type Input<'a> = Box<dyn Seekable + 'a>;

pub(super) trait Seekable: BufRead + Seek {}

impl<T: BufRead + Seek> Seekable for T {}

pub(super) struct Source<R> {
    pub reader: R,
    /// An upper bound on the bytes that remain. It is used to refuse a claimed size before anything is allocated.
    pub left: u64,
}

impl<'a> Source<Input<'a>> {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::of_file(File::open(path).map_err(Error::io)?)
    }

    pub(super) fn of_file(file: File) -> Result<Self> {
        let found = file.metadata().map_err(Error::io)?;
        Ok(Self { reader: Box::new(BufReader::new(file)), left: if found.is_file() { found.len() } else { u64::MAX } })
    }

    pub(super) fn of_bytes(bytes: &'a [u8]) -> Self {
        Self { reader: Box::new(Cursor::new(bytes)), left: bytes.len() as u64 }
    }
}

impl<R: Read> Source<R> {
    /// Borrows the reader as a trait object, with its own copy of `left`.
    pub(super) fn lend(&mut self) -> Source<&mut dyn Read> {
        Source { reader: &mut self.reader, left: self.left }
    }

    /// The next `len` bytes, or `None` if there are fewer. Memory grows only as they arrive, since a
    /// compressed stream can lie about its length.
    pub(super) fn take(&mut self, len: usize) -> Result<Option<Vec<u8>>> {
        let Some(left) = self.left.checked_sub(len as u64) else { return Ok(None) };
        let mut bytes = Vec::new();
        while bytes.len() < len {
            let step = (len - bytes.len()).min(bytes.len().max(1 << 20));
            bytes.try_reserve_exact(step).map_err(|_| host::exhausted::<u8>(bytes.len() + step))?;
            if self.reader.by_ref().take(step as u64).read_to_end(&mut bytes).map_err(unreadable)? < step {
                return Ok(None);
            }
        }
        self.left = left;
        Ok(Some(bytes))
    }
}

/// Classifies a read error. One with no OS error code comes from a decompressor, so it is a `Format` error.
pub(super) fn unreadable(why: io::Error) -> Error {
    match why.raw_os_error() {
        Some(_) => Error::io(why),
        None => error!(Format, "the file is damaged or cut short: {why}"),
    }
}

/// Replaces the file at `path` if `write` succeeds.
pub(super) fn save(path: &Path, write: impl FnOnce(&mut BufWriter<&mut File>) -> Result<()>) -> Result<()> {
    let saved = file::replace(path, |file| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out).map_err(io::Error::other)?;
        out.flush()
    });
    saved.map_err(|why| why.downcast().unwrap_or_else(Error::io).at(path.display()))
}
