//! Streams the lines of a text file for the Matrix Market reader, unpacking gzip and bzip2. It holds one line at a
//! time, so a small compressed file cannot fill memory with text.

use std::io::{BufRead, BufReader, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;

use crate::{
    base::{
        error::{Result, bail},
        file,
    },
    io::stream::{Input, MAX_RATIO, Source, unreadable},
};

/// The longest line accepted, in bytes. The format's own limit is 1,024. A comment may be of any length.
const MAX_LINE: usize = 1 << 16;

/// No bzip2 file unpacks to more than this many times its length.
const MAX_BZIP2_RATIO: u64 = 46_000_000;

pub(super) struct Lines<'a> {
    reader: Box<dyn BufRead + 'a>,
    /// The current line, without its line ending.
    bytes: Vec<u8>,
    after_return: bool,
    read: usize,
    /// The line number that errors report: that of the last line that was not blank.
    pub number: usize,
    /// The most bytes that the text can have.
    pub max_len: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn new(Source { mut reader, left }: Source<Input<'a>>) -> Result<Self> {
        // The first bytes decide, since a browser may unpack a download and keep `.gz` in its name.
        let (bytes, max_len): (Box<dyn Read + 'a>, _) = match reader.fill_buf().map_err(unreadable)? {
            [0x1f, 0x8b, ..] => (Box::new(MultiGzDecoder::new(reader)), left.saturating_mul(MAX_RATIO)),
            [b'B', b'Z', b'h', ..] => (Box::new(MultiBzDecoder::new(reader)), left.saturating_mul(MAX_BZIP2_RATIO)),
            _ => (Box::new(reader), left),
        };
        let reader = Box::new(BufReader::new(file::text(bytes)));
        Ok(Self { reader, bytes: Vec::new(), after_return: false, read: 0, number: 1, max_len })
    }

    /// The next line that is not blank.
    pub(super) fn next_text(&mut self) -> Result<Option<&str>> {
        self.next(|line| !line.is_empty())
    }

    /// The next line that is neither blank nor a comment.
    pub(super) fn next_data(&mut self) -> Result<Option<&str>> {
        self.next(|line| !line.is_empty() && !line.starts_with('%'))
    }

    fn next(&mut self, wanted: impl Fn(&str) -> bool) -> Result<Option<&str>> {
        while self.advance()? {
            // Only comments can hold anything but ASCII, so their encoding does not matter. Joining files with `cat` can
            // leave a byte order mark on any line.
            if !self.bytes.is_ascii() {
                self.bytes = String::from_utf8_lossy(&self.bytes).trim_start_matches('\u{feff}').into();
            }
            let line = self.text();
            let (is_wanted, is_blank, is_comment) = (wanted(line), line.is_empty(), line.starts_with('%'));
            if !is_blank {
                self.number = self.read;
            }
            if self.bytes.len() > MAX_LINE && (is_wanted || !is_comment) {
                self.number = self.read;
                bail!(Format, "the line is longer than {MAX_LINE} bytes");
            }
            if is_wanted {
                return Ok(Some(self.text()));
            }
        }
        Ok(None)
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap_or_default().trim()
    }

    /// Reads up to the next LF, CR or CRLF, and keeps enough of a long line to show that it is too long.
    fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        self.read += 1;
        loop {
            let ahead = self.reader.fill_buf().map_err(unreadable)?;
            if std::mem::take(&mut self.after_return) && ahead.first() == Some(&b'\n') {
                self.reader.consume(1);
                continue;
            }
            if ahead.is_empty() {
                return Ok(!self.bytes.is_empty());
            }
            let end = ahead.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let len = end.unwrap_or(ahead.len());
            self.bytes.extend_from_slice(&ahead[..len.min(2 * MAX_LINE - self.bytes.len())]);
            self.after_return = ahead.get(len) == Some(&b'\r');
            self.reader.consume(len + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
