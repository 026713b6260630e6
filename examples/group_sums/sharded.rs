//! The same job on several processes, each of which has some of the table's rows and sums the groups of some of its columns.

use lockstride::{
    DType, Result, SparseTensor,
    distributed::{Group, Sharded, ShardedSparse},
};

use super::{median, print_line, table::Table, timed};

/// Returns `Gᵀ`, split by batch.
fn groups(categorical: &Sharded) -> Result<ShardedSparse> {
    let group = categorical.group();
    let categories = Sharded::from_local(&categorical.local().unique()?, 0, group)?.to_whole()?.unique()?;
    let codes = categorical.map(|cells| categories.searchsorted(cells, false))?.t()?.reshard(0)?;
    let one_hot = SparseTensor::one_hot(codes.local(), categories.numel(), DType::F64)?;
    ShardedSparse::from_local(&one_hot.transpose(1, 2)?, 0, group)
}

/// Each process prints a line with the digest of all the sums, and with its own times and memory.
pub fn report(table: &Table, group: &Group) -> Result<()> {
    let (cells, b, device) = (table.shard(group)?, table.categorical, group.device());
    let (categorical, numeric) = (cells.map(|own| own.slice(1, 0, b, 1))?, cells.map(|own| own.slice(1, b, None, 1))?);

    // The first product also works out which rows each process needs.
    let (groups, building) = timed(device, || groups(&categorical))?;
    let (sums, first) = timed(device, || groups.matmul(&numeric))?;
    let repeated = median(device, || groups.matmul(&numeric).map(drop))?;
    print_line(device, sums.digest()?, [building, first, repeated]);
    Ok(())
}
