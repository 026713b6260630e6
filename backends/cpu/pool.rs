//! A parallel loop that is safe to run while holding the device's lock, and that pays for itself in microseconds.
//!
//! rayon's `install` lets a caller that is a worker of another pool steal that pool's jobs while it waits, and a stolen
//! job that uses the device would deadlock. Its workers also fall asleep between ops, and waking one takes longer than
//! a small product. Here the caller does only this loop's tasks, and helpers stay awake for a while.

use std::{
    cell::Cell,
    num::NonZero,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use crate::base::error::{Result, error};
#[cfg(test)]
use crate::testing::faults;

/// Elements in one task: enough to hide the cost of handing it out and setting it up.
pub(super) const TASK: usize = 1 << 16;

/// How long a thread looks for more work, or for the last task to end, before it sleeps.
const AWAKE: Duration = Duration::from_micros(100);

pub(super) struct Pool {
    /// With the caller, which works too.
    threads: usize,
    board: Arc<Board>,
}

/// Where helpers find work.
#[derive(Default)]
struct Board {
    job: Mutex<Option<Arc<Job>>>,
    /// Rises with each job, and when the pool closes by taking the last one away.
    posted: AtomicUsize,
    /// The helpers that will see a new job without being woken.
    watching: AtomicUsize,
    wake: Condvar,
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

/// Tells whether `is_ready` came true in time. It yields, since the thread that it waits for may need this processor.
fn watch(is_ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !(0..64).inspect(|_| std::hint::spin_loop()).any(|_| is_ready()) {
        if start.elapsed() > AWAKE {
            return false;
        }
        thread::yield_now();
    }
    true
}

impl Pool {
    pub(super) fn new(threads: usize) -> Result<Self> {
        let pool = Self { threads, board: Arc::default() };
        for number in 1..threads {
            let board = Arc::clone(&pool.board);
            let helper = thread::Builder::new().name(format!("lockstride-{number}")).spawn(move || board.help(number));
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
    pub(super) fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let threads = self.threads.min(tasks);
        if threads <= 1 {
            return (0..tasks).for_each(task);
        }
        #[cfg(test)]
        let tasks = tasks - usize::from(faults::is(faults::Fault::LastTaskLostOnThreeThreads) && self.threads == 3);
        let stretch = |at: usize| Stretch { next: (at * tasks / threads).into(), end: (at + 1) * tasks / threads };
        let job = Arc::new(Job {
            // SAFETY: only the lifetime changes. See `Job::work` for why it is not outlived.
            task: unsafe { std::mem::transmute::<*const (dyn Fn(usize) + Sync + '_), Task>(task) },
            stretches: (0..threads).map(stretch).collect(),
            left: tasks.into(),
            panicked: AtomicBool::new(false),
            caller: thread::current(),
        });
        self.board.post(Some(Arc::clone(&job)), threads - 1);
        job.work(0);
        let is_done = || job.left.load(Ordering::Acquire) == 0;
        while !watch(is_done) {
            thread::park();
        }
        assert!(!job.panicked.load(Ordering::Relaxed), "a CPU kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.post(None, self.threads);
    }
}

impl Board {
    fn post(&self, job: Option<Arc<Job>>, helpers: usize) {
        let mut slot = self.job.lock();
        *slot = job;
        self.posted.fetch_add(1, Ordering::Relaxed);
        let watching = self.watching.load(Ordering::Relaxed);
        drop(slot);
        (watching..helpers).take_while(|_| self.wake.notify_one()).for_each(drop);
    }

    fn help(&self, number: usize) {
        NUMBER.set(number);
        let (mut seen, mut was_useful) = (0, false);
        loop {
            let is_stale = || self.posted.load(Ordering::Relaxed) == seen;
            // So a stream of small ops keeps only as many awake as it has tasks for.
            if was_useful {
                self.watching.fetch_add(1, Ordering::Relaxed);
                watch(|| !is_stale());
            }
            let mut slot = self.job.lock();
            // Under the lock, so that one who counted this thread has posted before it looks.
            self.watching.fetch_sub(was_useful.into(), Ordering::Relaxed);
            self.wake.wait_while(&mut slot, |_| is_stale());
            seen = self.posted.load(Ordering::Relaxed);
            let Some(job) = slot.clone() else { return };
            drop(slot);
            was_useful = job.work(number) || number < job.stretches.len();
        }
    }
}

type Task = *const (dyn Fn(usize) + Sync);

/// The tasks that one thread starts with. A repeated op then finds its data in that thread's cache.
#[repr(align(128))]
struct Stretch {
    next: AtomicUsize,
    end: usize,
}

struct Job {
    task: Task,
    stretches: Vec<Stretch>,
    left: AtomicUsize,
    panicked: AtomicBool,
    caller: Thread,
}

// SAFETY: `task` points to a `Sync` closure, and the other fields are `Send + Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// Does this thread's own tasks, and then what is left of the others'. Tells whether it did any.
    fn work(&self, thread: usize) -> bool {
        let mut done = 0;
        for Stretch { next, end } in
            self.stretches.iter().cycle().skip(thread % self.stretches.len()).take(self.stretches.len())
        {
            while let claimed = next.fetch_add(1, Ordering::Relaxed)
                && claimed < *end
            {
                // SAFETY: this task is not yet counted as done, so `Pool::run` has not returned and the closure lives.
                let task = unsafe { &*self.task };
                if panic::catch_unwind(AssertUnwindSafe(|| task(claimed))).is_err() {
                    self.panicked.store(true, Ordering::Relaxed);
                }
                done += 1;
            }
        }
        if done > 0 && self.left.fetch_sub(done, Ordering::Release) == done && thread > 0 {
            self.caller.unpark();
        }
        done > 0
    }
}
