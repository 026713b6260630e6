//! A writer that reports only its first error and then discards its input. The `.npz` writer uses it.
//!
//! It is needed because a `ZipWriter` completes its archive when it is dropped, and prints to stderr if that fails, as
//! on a full disk.

use std::io::{self, ErrorKind, Seek, SeekFrom, Write};

/// Wraps a writer. After the first error it only counts bytes, from the end of what was written, so that offsets stay
/// consistent.
pub(super) struct ErrorLatch<W> {
    out: W,
    position: u64,
    end: u64,
    failure: Option<ErrorKind>,
}

impl<W> ErrorLatch<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, position: 0, end: 0, failure: None }
    }

    /// Fails if anything was discarded.
    pub(super) fn finish(self) -> io::Result<()> {
        self.failure.map_or(Ok(()), |kind| Err(kind.into()))
    }

    fn attempt<T>(&mut self, pretended: T, step: impl FnOnce(&mut W) -> io::Result<T>) -> io::Result<T> {
        if self.failure.is_some() {
            return Ok(pretended);
        }
        step(&mut self.out).inspect_err(|why| (self.failure, self.position) = (Some(why.kind()), self.end))
    }
}

impl<W: Write> Write for ErrorLatch<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt((), |out| out.write_all(bytes))?;
        self.position += bytes.len() as u64;
        self.end = self.end.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt((), W::flush)
    }
}

impl<W: Seek> Seek for ErrorLatch<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let pretended = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
            SeekFrom::End(by) => self.end.saturating_add_signed(by),
        };
        self.position = self.attempt(pretended, |out| out.seek(to))?;
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

    use super::*;

    /// Otherwise the zip writer would find that its last member ends before it starts.
    #[test]
    fn a_failure_while_patching_a_header_leaves_the_position_at_the_end() {
        let mut disk = [0; 8];
        let mut out = ErrorLatch::new(io::Cursor::new(&mut disk[..]));
        out.write_all(b"content").unwrap();
        out.seek(SeekFrom::Start(2)).unwrap();
        out.write_all(b"x").unwrap();
        out.seek(SeekFrom::Current(-4)).unwrap_err();
        assert_eq!(out.stream_position().unwrap(), 7);
        out.write_all(b"more").unwrap();
        out.rewind().unwrap();
        assert_eq!(out.seek(SeekFrom::End(-1)).unwrap(), 10);
        assert_eq!(out.finish().unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn an_archive_that_ran_out_of_room_anywhere_fails_once() {
        for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
            let options = SimpleFileOptions::DEFAULT.compression_method(method).large_file(true);
            let fits = |room: usize| {
                let mut disk = vec![0; room];
                let mut zip = ZipWriter::new(ErrorLatch::new(io::Cursor::new(&mut disk[..])));
                let written = ["a", "b"].into_iter().try_for_each(|name| {
                    zip.start_file(name, options)?;
                    zip.write_all(b"some content")
                });
                let finished = zip.finish();
                // After an error, this is what a drop would do, unless the error has closed the archive.
                let complaint = finished.as_ref().err().filter(|why| !why.to_string().contains("closed"));
                assert!(written.is_ok() || complaint.is_none(), "{method} in {room} bytes: {complaint:?}");
                finished.is_ok_and(|out| out.finish().is_ok())
            };
            let least = (0..1000).position(fits).unwrap();
            assert!(least > 200 && fits(least + 1));
        }
    }
}
