//! The bytes of one allocation, in pages that exist once they are touched.

use std::ops::Range;

use super::races::{Accessor, History};
use crate::fault::{Result, bail};

pub(super) const PAGE: usize = 4096;

pub(crate) struct Region {
    pub(super) name: String,
    pub(super) start: u64,
    pub(super) len: u64,
    pages: Vec<Option<Box<Page>>>,
}

struct Page {
    bytes: [u8; PAGE],
    written: [bool; PAGE],
    history: History,
}

impl Region {
    pub(super) fn new(name: String, start: u64, len: u64) -> Self {
        Self {
            name,
            start,
            len,
            pages: std::iter::repeat_with(|| None).take(len.div_ceil(PAGE as u64) as usize).collect(),
        }
    }

    /// `by` is the thread that reads, or `None` for a copy to the host.
    pub(crate) fn read(&mut self, offset: u64, data: &mut [u8], by: Option<Accessor<'_>>) -> Result<()> {
        self.visit(offset, data.len(), |page, within, done| {
            if let Some(by) = by {
                page.history.read(within.clone(), by)?;
            }
            if page.written[within.clone()].contains(&false) {
                bail!(LaunchFailed, "read of unwritten memory");
            }
            data[done..][..within.len()].copy_from_slice(&page.bytes[within]);
            Ok(())
        })
    }

    pub(crate) fn write(&mut self, offset: u64, data: &[u8], by: Option<Accessor<'_>>) -> Result<()> {
        self.visit(offset, data.len(), |page, within, done| {
            if let Some(by) = by {
                page.history.write(within.clone(), by)?;
            }
            page.written[within.clone()].fill(true);
            page.bytes[within.clone()].copy_from_slice(&data[done..][..within.len()]);
            Ok(())
        })
    }

    /// Calls `each` with every page of a range, the range's part of that page, and how many bytes came before.
    fn visit(
        &mut self,
        offset: u64,
        len: usize,
        mut each: impl FnMut(&mut Page, Range<usize>, usize) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let at = offset as usize + done;
            let within = at % PAGE..PAGE.min(at % PAGE + len - done);
            let page = self.pages[at / PAGE].get_or_insert_with(Page::blank);
            each(page, within.clone(), done).map_err(|fault| fault.at(format_args!("offset {at} of {}", self.name)))?;
            done += within.len();
        }
        Ok(())
    }
}

impl Page {
    #[cold]
    fn blank() -> Box<Self> {
        Box::new(Self { bytes: [0; PAGE], written: [false; PAGE], history: History::default() })
    }
}
