//! The tile sizes that suit one GPU better than another, and the setting through which they can be tried.

use std::ops::RangeInclusive;

use crate::base::error::{Result, bail};

const SETTING: &str = "LOCKSTRIDE_TILES";

/// None of these changes a result. Each is rounded down to a power of two, except for the terms of sparse products.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiles {
    /// The side of the largest patch that one thread of a dense product computes.
    pub patch: usize,
    /// The bytes of neighbouring columns that a workgroup of a thin product takes, at least.
    pub thin: usize,
    /// The terms that one thread of a sparse product sums, with many columns and with few.
    pub sparse: usize,
    pub stream: usize,
    /// The packs that one thread of a map takes.
    pub run: usize,
}

impl Tiles {
    pub(crate) const DEFAULT: Self = Self { patch: 8, thin: 64, sparse: 48, stream: 16, run: 4 };

    /// The defaults, with the changes that the setting lists, such as `patch=4,sparse=32`.
    pub(crate) fn from_env() -> Result<Self> {
        let (mut tiles, list) = (Self::DEFAULT, std::env::var_os(SETTING).unwrap_or_default());
        for change in list.to_string_lossy().split_terminator(',') {
            let (name, value) = change.split_once('=').unwrap_or((change, ""));
            let (field, range): (_, RangeInclusive<usize>) = match name {
                "patch" => (&mut tiles.patch, 4..=8),
                "thin" => (&mut tiles.thin, 32..=256),
                "sparse" => (&mut tiles.sparse, 1..=48),
                "stream" => (&mut tiles.stream, 1..=16),
                "run" => (&mut tiles.run, 1..=4),
                _ => bail!(Argument, "{SETTING} names {name:?}, which is none of patch, thin, sparse, stream and run"),
            };
            match value.parse().ok().filter(|value| range.contains(value)) {
                Some(value) if matches!(name, "sparse" | "stream") => *field = value,
                Some(value) => *field = 1 << value.ilog2(),
                None => bail!(
                    Argument,
                    "in {SETTING}, {name} is {value:?}, and must be from {} to {}",
                    range.start(),
                    range.end()
                ),
            }
        }
        Ok(tiles)
    }
}
