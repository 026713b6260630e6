//! A parallel loop that is safe to run while holding the device's lock.
//!
//! rayon's own `install` and `scope` let a caller that is a worker of another pool steal that pool's
//! jobs while it waits, and a stolen job that uses the device would deadlock. Here the caller does
//! only this loop's tasks. It also starts at once, so a short op does not wait for a thread to wake.

use std::{
    num::NonZero,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, Thread},
};

use crate::error::{Result, error};
#[cfg(test)]
use crate::probe;

/// Elements in one task: enough to hide the cost of handing it out and setting it up.
pub(super) const TASK: usize = 1 << 16;

/// How often the caller looks for the last tasks to end before it sleeps.
const SPINS: usize = 4096;

pub(super) struct Pool {
    /// One thread fewer than asked for, since the caller works too.
    helpers: Option<rayon::ThreadPool>,
}

/// `LOCKSTRIDE_THREADS`, or else the number of processors.
pub(crate) fn default_threads() -> usize {
    let asked = std::env::var("LOCKSTRIDE_THREADS").ok().and_then(|text| {
        text.parse().inspect_err(|_| log::warn!("ignoring LOCKSTRIDE_THREADS={text}: not a positive integer")).ok()
    });
    asked.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get)
}

impl Pool {
    pub(super) fn new(threads: usize) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().thread_name(|at| format!("lockstride-{at}"));
        let helpers = (threads > 1).then(|| builder.num_threads(threads - 1).build()).transpose();
        Ok(Self { helpers: helpers.map_err(|why| error!(Unavailable, "cannot start {threads} threads: {why}"))? })
    }

    pub(super) fn threads(&self) -> usize {
        1 + self.helpers.as_ref().map_or(0, rayon::ThreadPool::current_num_threads)
    }

    /// Shares `items` of `cost` elements each among the threads, in ranges that are worth handing out.
    pub(super) fn share(&self, items: usize, cost: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
        let per_task = TASK.div_ceil(cost);
        self.run(items.div_ceil(per_task), &|at| task(at * per_task..items.min((at + 1) * per_task)));
    }

    /// Calls `task` once with each number below `tasks`, and returns when all calls have.
    pub(super) fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let Some(helpers) = self.helpers.as_ref().filter(|_| tasks > 1) else {
            return (0..tasks).for_each(task);
        };
        #[cfg(test)]
        let tasks = tasks
            - usize::from(probe::is(probe::Fault::LastTaskLostOnThreeThreads) && helpers.current_num_threads() == 2);
        let job = Arc::new(Job {
            // SAFETY: only the lifetime changes. See `Job::work` for why it is not outlived.
            task: unsafe { std::mem::transmute::<*const (dyn Fn(usize) + Sync + '_), Task>(task) },
            tasks,
            next: AtomicUsize::new(0),
            done: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            caller: thread::current(),
        });
        for _ in 0..helpers.current_num_threads().min(tasks - 1) {
            let job = Arc::clone(&job);
            helpers.spawn(move || {
                if job.work() {
                    job.caller.unpark();
                }
            });
        }
        job.work();
        let mut spins = 0;
        while job.done.load(Ordering::Acquire) < tasks {
            spins += 1;
            if spins < SPINS { std::hint::spin_loop() } else { thread::park() }
        }
        assert!(!job.panicked.load(Ordering::Relaxed), "a CPU kernel panicked");
    }
}

type Task = *const (dyn Fn(usize) + Sync);

struct Job {
    task: Task,
    tasks: usize,
    next: AtomicUsize,
    done: AtomicUsize,
    panicked: AtomicBool,
    caller: Thread,
}

// SAFETY: `task` points to a `Sync` closure, and the other fields are `Send + Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// Does tasks until none is left to claim. Tells whether this thread finished the last one.
    fn work(&self) -> bool {
        loop {
            let claimed = self.next.fetch_add(1, Ordering::Relaxed);
            if claimed >= self.tasks {
                return false;
            }
            // SAFETY: this task is not yet done, so `Pool::run` has not returned and the closure lives.
            let task = unsafe { &*self.task };
            if panic::catch_unwind(AssertUnwindSafe(|| task(claimed))).is_err() {
                self.panicked.store(true, Ordering::Relaxed);
            }
            if self.done.fetch_add(1, Ordering::Release) + 1 == self.tasks {
                return true;
            }
        }
    }
}
