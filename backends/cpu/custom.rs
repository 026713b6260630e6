//! Shares out the threads of a user's kernel.

use super::{memory, pool::Pool};
use crate::ir::custom::{Custom, Share};

/// What a thread costs is unknown, so each of ours gets this many shares to even out.
const SHARES: usize = 16;

pub(super) fn run(op: &Custom<'_>, pool: &Pool) {
    let total: usize = op.size.iter().product();
    let per_share = total.div_ceil(SHARES * pool.threads());
    pool.run(total.div_ceil(per_share), &|at| {
        let buffers: Vec<_> = op.tensors.iter().map(|view| memory::start(view.buffer()).0).collect();
        let faults = if op.faults.bytes() > 0 { memory::start(op.faults).0 } else { std::ptr::null_mut() };
        (op.host)(Share { threads: at * per_share..total.min((at + 1) * per_share), buffers: &buffers, faults });
    });
}
