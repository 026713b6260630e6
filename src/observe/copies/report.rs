//! The report that [`record`](super::record) returns, and how it prints.

use std::{cmp::Reverse, collections::HashMap, fmt, panic::Location};

use crate::base::{dtype::DType, layout::Layout, units::size};

/// How many layouts of one call site are printed.
const SHOWN: usize = 3;

/// Why a copy was made. It prints as a clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The call exists to copy, as do `copy`, `copy_`, `to_device`, `cat` and `repeat`, and the conversions of sparse
    /// tensors.
    Requested,
    /// `reshape` or `flatten` could not give a view.
    Reshape,
    /// `contiguous` was called on a tensor that was not contiguous.
    NotContiguous,
    /// The source of a write may overlap its destination.
    Overlap,
    /// A transfer had to gather or scatter a view's elements.
    Transfer,
    /// The first product or sum of a sparse tensor in this orientation sorted its values, or widened them.
    Compress,
    /// The terms of one sum lie further apart than wgpu can bind, and were gathered piece by piece.
    BindingLimit,
    /// The address or a stride of [foreign memory](crate::interop) is no multiple of its elements' size.
    Misaligned,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Requested => "a copy was asked for",
            Self::Reshape => "strides cannot express the new shape",
            Self::NotContiguous => "the tensor is not contiguous",
            Self::Overlap => "the source may overlap the destination",
            Self::Transfer => "a transfer moves one packed run of whole words",
            Self::Compress => "a sparse tensor is compressed for its first product or sum",
            Self::BindingLimit => "the terms of one sum span more than the device can bind",
            Self::Misaligned => "the foreign memory is not aligned for its dtype",
        })
    }
}

/// A copy, and how often exactly this one was made.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Record {
    /// The public operation that was called, such as `"reshape"`.
    pub op: &'static str,
    /// Why it copied.
    pub reason: Reason,
    /// Where it was called from. A wrapper with `#[track_caller]` passes on its own caller.
    pub location: &'static Location<'static>,
    /// The type of the elements.
    pub dtype: DType,
    /// The source's layout. Offsets count from the lowest element, so slices of one shape share a record.
    pub source: Layout,
    /// The copy's layout.
    pub destination: Layout,
    /// The size of one such copy.
    pub bytes_each: u64,
    /// How many were made.
    pub count: u64,
}

/// The copies that [`record`](super::record) saw. It prints them by call site, the largest total first.
#[derive(Clone, Default)]
pub struct Report {
    records: Vec<Record>,
    /// Each record's index in `records`, so that a repeated copy only raises a count. The keys have a count of 0.
    places: HashMap<Record, usize>,
}

impl Report {
    /// Each distinct copy, in the order in which they were first made.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// Whether nothing was copied.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The number of copies.
    pub fn count(&self) -> u64 {
        self.records.iter().map(|record| record.count).sum()
    }

    /// Their total size.
    pub fn bytes(&self) -> u64 {
        self.records.iter().map(total).sum()
    }

    pub(super) fn add(&mut self, mut record: Record) {
        let count = std::mem::take(&mut record.count);
        let place = *self.places.entry(record).or_insert_with_key(|record| {
            self.records.push(record.clone());
            self.records.len() - 1
        });
        self.records[place].count += count;
    }
}

fn total(record: &Record) -> u64 {
    record.bytes_each * record.count
}

fn summary(records: &[&Record]) -> String {
    let (count, bytes) =
        records.iter().fold((0, 0), |(count, bytes), record| (count + record.count, bytes + total(record)));
    format!("{} in {count} {}", size(bytes), if count == 1 { "copy" } else { "copies" })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("no copies");
        }
        let mut records: Vec<_> = self.records.iter().collect();
        records.sort_by_key(|record| (record.location, record.op, Reverse(total(record))));
        let mut sites: Vec<_> = records.chunk_by(|a, b| (a.location, a.op) == (b.location, b.op)).collect();
        sites.sort_by_key(|site| Reverse(site.iter().copied().map(total).sum::<u64>()));

        f.write_str(&summary(&records))?;
        for site in sites {
            write!(f, "\n{}: {}: {}", site[0].location, site[0].op, summary(site))?;
            for Record { count, dtype, source, destination, reason, .. } in site.iter().take(SHOWN) {
                write!(f, "\n    {count} × {dtype}, {source} → {:?}: {reason}", destination.strides())?;
            }
            if site.len() > SHOWN {
                write!(f, "\n    and {} of other layouts", summary(&site[SHOWN..]))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Report").field(&self.records).finish()
    }
}
