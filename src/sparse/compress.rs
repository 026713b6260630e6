//! Builds the compressed form of a matrix or a batch of matrices.

use super::{
    MAX_COUNT,
    entries::{Entries, group},
};
use crate::{
    device::Device,
    error::{Result, bail},
    host,
    ir::{Compressed, Mirrored, Pieces, Target},
    numerics::PIECE,
};

/// `order` names the entries' dimensions as `[rows, columns]` or `[batches, rows, columns]`.
pub(super) fn compress(entries: &Entries, order: &[usize], device: &Device) -> Result<Compressed> {
    let (batch_dim, row_dim, column_dim) = match *order {
        [rows, columns] => (None, rows, columns),
        [batches, rows, columns] => (Some(batches), rows, columns),
        _ => unreachable!("products check the rank"),
    };
    let shape = [batch_dim.map_or(1, |dim| entries.size(dim)), entries.size(row_dim), entries.size(column_dim)];
    let all_rows = shape[0].saturating_mul(shape[1]);
    if all_rows > MAX_COUNT || shape[2] > MAX_COUNT {
        bail!(
            Limit,
            "the sparse operand has {all_rows} rows in all and {} columns; the limit for each is {MAX_COUNT}",
            shape[2]
        );
    }

    // The entries of one row differ in their column alone, so they are already in its order.
    let (batches, rows, columns) =
        (batch_dim.map(|dim| entries.along(dim)), entries.along(row_dim), entries.along(column_dim));
    let (sorted, starts) = group(0..entries.len() as u32, all_rows, |entry| {
        batches.map_or(0, |batches| batches[entry as usize] as usize * shape[1]) + rows[entry as usize] as usize
    })?;
    let columns = host::collect(sorted.iter().map(|&entry| columns[entry as usize] as u32))?;

    let mut rounds = Vec::new();
    if starts.windows(2).all(|row| (row[1] - row[0]) as usize <= PIECE) {
        rounds.push(Pieces { starts: mirror(starts, device)?, targets: mirror(Vec::new(), device)?, slots: 0 });
    } else {
        let rows =
            starts.windows(2).enumerate().map(|(row, ends)| Run { row: row as u32, start: ends[0], end: ends[1] });
        let mut unfinished = cut(rows, &mut rounds, device)?;
        while !unfinished.is_empty() {
            unfinished = cut(unfinished.into_iter(), &mut rounds, device)?;
        }
    }
    Ok(Compressed {
        dtype: entries.dtype(),
        shape,
        columns: device.upload(bytemuck::cast_slice(&columns))?,
        values: device.upload(&entries.values_of(&sorted)?)?,
        rounds,
    })
}

fn mirror<T: bytemuck::Pod>(host: Vec<T>, device: &Device) -> Result<Mirrored<T>> {
    Ok(Mirrored { buffer: device.upload(bytemuck::cast_slice(&host))?, host })
}

/// The terms of one row that remain to be summed.
#[derive(Clone, Copy)]
struct Run {
    row: u32,
    start: u32,
    end: u32,
}

impl Run {
    fn pieces(&self) -> usize {
        ((self.end - self.start) as usize).div_ceil(PIECE).max(1)
    }
}

/// Adds a round that cuts adjacent runs into pieces. Gives the runs of partial sums that it leaves.
fn cut(runs: impl Iterator<Item = Run> + Clone, rounds: &mut Vec<Pieces>, device: &Device) -> Result<Vec<Run>> {
    let count = runs.clone().map(|run| run.pieces()).sum();
    let (mut starts, mut targets) = (host::with_capacity(count + 1)?, host::with_capacity(count)?);
    let (mut unfinished, mut end, mut slots) = (Vec::new(), 0, 0);
    for run in runs {
        let (row, pieces) = (run.row, run.pieces() as u32);
        starts.extend((0..pieces).map(|piece| run.start + piece * PIECE as u32));
        end = run.end;
        if pieces == 1 {
            targets.push(Target { row, slot: Target::FINAL });
        } else {
            targets.extend((slots..slots + pieces).map(|slot| Target { row, slot }));
            unfinished.push(Run { row, start: slots, end: slots + pieces });
            slots += pieces;
        }
    }
    starts.push(end);
    rounds.push(Pieces { starts: mirror(starts, device)?, targets: mirror(targets, device)?, slots: slots as usize });
    Ok(unfinished)
}
