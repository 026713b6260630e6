//! The CPU backend's thread pool: a parallel loop that is safe to run while holding the device's lock, and whose
//! overhead is only microseconds.
//!
//! rayon's `install` lets a caller that is a worker of another pool steal that pool's jobs while it waits, and a stolen
//! job that uses the device would deadlock. Its workers also fall asleep between ops, and waking one takes longer than
//! a small product. Here the caller does only this loop's tasks, and helpers stay awake for a while.

mod handoff;
mod sync;
#[cfg(test)]
mod tests;

use std::{cell::Cell, num::NonZero, ops::Range, sync::Arc, thread};

use self::handoff::Board;
use crate::base::{
    error::{Result, error},
    float_mode,
    seam::seam,
};

/// Elements in one task: enough to hide the cost of handing it out and setting it up.
pub(super) const TASK: usize = 1 << 16;

pub(super) struct Pool {
    /// The number of threads, including the caller, which works too.
    threads: usize,
    board: Arc<Board>,
}

/// `LOCKSTRIDE_THREADS`, or else the number of processors.
pub(crate) fn default_threads() -> usize {
    let asked = std::env::var("LOCKSTRIDE_THREADS").ok().and_then(|text| {
        text.parse().inspect_err(|_| log::warn!("ignoring LOCKSTRIDE_THREADS={text}: not a positive integer")).ok()
    });
    asked.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get)
}

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// The number of the thread that runs this task: 0 for the caller, and below [`Pool::threads`] for a helper.
pub(super) fn thread_number() -> usize {
    NUMBER.get()
}

impl Pool {
    pub(super) fn new(threads: usize) -> Result<Self> {
        let pool = Self { threads, board: Arc::default() };
        for number in 1..threads {
            let board = Arc::clone(&pool.board);
            let helper = thread::Builder::new().name(format!("lockstride-{number}")).spawn(move || {
                let _mode = float_mode::standard();
                NUMBER.set(number);
                board.help(number);
            });
            helper.map_err(|why| error!(Unavailable, "cannot start {threads} threads: {why}"))?;
        }
        Ok(pool)
    }

    pub(super) fn threads(&self) -> usize {
        self.threads
    }

    /// Shares `items` of `cost` elements each among the threads, in ranges that are worth handing out.
    pub(super) fn share(&self, items: usize, cost: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
        let per_task = TASK.div_ceil(cost);
        self.run(items.div_ceil(per_task), &|at| task(at * per_task..items.min((at + 1) * per_task)));
    }

    /// Calls `task` once with each number below `tasks`, and returns when all calls have.
    #[cfg_attr(not(test), allow(unused_mut))]
    pub(super) fn run(&self, mut tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let threads = self.threads.min(tasks);
        if threads <= 1 {
            return (0..tasks).for_each(task);
        }
        seam!(tasks(&mut tasks, self.threads));
        self.board.run(threads, tasks, task);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.close(self.threads);
    }
}
