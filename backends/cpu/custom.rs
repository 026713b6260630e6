//! Runs the CPU body of a user's kernel, on a rayon pool that does nothing else.
//!
//! A body may use rayon itself. On the application's pool, its jobs could get stuck behind jobs that wait for the
//! device.

use std::panic::{self, AssertUnwindSafe};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use super::memory;
use crate::{
    base::{
        error::{Result, error},
        float_mode,
        sync::Mutex,
    },
    ir::custom::{Custom, Share},
    observe::call,
};

/// The shares of a launch per pool thread. A body's cost is unknown, so several shares balance the load.
const SHARES: usize = 16;

/// WebAssembly has no threads, and so no pool.
pub(super) fn pool(threads: usize) -> Result<Option<ThreadPool>> {
    if cfg!(target_family = "wasm") {
        return Ok(None);
    }
    let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(|at| format!("lockstride-kernel-{at}"));
    let built = builder.start_handler(|_| std::mem::forget(call::enter_kernels())).build();
    built.map(Some).map_err(|why| error!(Unavailable, "cannot start {threads} threads: {why}"))
}

/// Runs the body over all shares. If several fail or panic, the lowest-numbered one is reported, so the outcome does
/// not depend on timing.
pub(super) fn run(op: &Custom<'_>, pool: Option<&ThreadPool>) -> Result<()> {
    let total: usize = op.size.iter().product();
    let per_share = total.div_ceil(SHARES * pool.map_or(1, ThreadPool::current_num_threads));
    let failure = Mutex::new(None);
    let share = |at: usize| {
        let _mode = float_mode::standard();
        let buffers: Vec<_> = op.tensors.iter().map(|view| memory::start(view.buffer()).0).collect();
        let faults = if op.faults.bytes() > 0 { memory::start(op.faults).0 } else { std::ptr::null_mut() };
        let share = Share { op, threads: at * per_share..total.min((at + 1) * per_share), buffers: &buffers, faults };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| (op.host)(share)));
        let mut failure = failure.lock();
        if !matches!(outcome, Ok(Ok(()))) && failure.as_ref().is_none_or(|&(first, _)| at < first) {
            *failure = Some((at, outcome));
        }
    };
    let shares = 0..total.div_ceil(per_share);
    let all = || match pool {
        Some(pool) => pool.install(|| shares.into_par_iter().for_each(share)),
        None => {
            let _scope = call::enter_kernels();
            shares.for_each(share)
        }
    };
    if pool.is_none() || rayon::current_thread_index().is_none() {
        all();
    } else {
        // A worker of another pool would steal that pool's jobs while it waits, with the device locked.
        let started = std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, all).map(drop));
        started.map_err(|why| error!(Unavailable, "cannot start a thread: {why}"))?;
    }
    failure.into_inner().map_or(Ok(()), |(_, outcome)| outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)))
}
