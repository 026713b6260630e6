//! The pool's synchronisation: how a caller hands a job to the helper threads, and learns that all its tasks are done.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::atomic::Ordering,
};

use super::sync::{Arc, AtomicBool, AtomicUsize, Condvar, Mutex, Thread, thread, watch};

const UNPOISONED: &str = "nothing that holds the lock can panic";

/// The shared state in which the caller posts a job and the helpers find it.
#[derive(Default)]
pub(super) struct Board {
    job: Mutex<Option<Arc<Job>>>,
    /// A counter that rises with each job, and once more when the pool closes.
    posted: AtomicUsize,
    /// The number of helpers that are spinning, and so will see a new job without being woken.
    watching: AtomicUsize,
    wake: Condvar,
}

impl Board {
    /// Calls `task` once with each number below `tasks`, on up to `threads` threads, and returns when all calls have.
    pub(super) fn run(&self, threads: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let stretch =
            |at: usize| Stretch { next: AtomicUsize::new(at * tasks / threads), end: (at + 1) * tasks / threads };
        let job = Arc::new(Job {
            // SAFETY: only the lifetime changes. See `Job::work` for why it is not outlived.
            task: unsafe { std::mem::transmute::<*const (dyn Fn(usize) + Sync + '_), Task>(task) },
            stretches: (0..threads).map(stretch).collect(),
            left: AtomicUsize::new(tasks),
            panicked: AtomicBool::new(false),
            caller: thread::current(),
        });
        self.post(Some(Arc::clone(&job)), threads - 1);
        job.work(0);
        let is_done = || job.left.load(Ordering::Acquire) == 0;
        while !watch(is_done) {
            thread::park();
        }
        assert!(!job.panicked.load(Ordering::Relaxed), "a CPU kernel panicked");
    }

    /// Tells the helpers to end.
    pub(super) fn close(&self, helpers: usize) {
        self.post(None, helpers);
    }

    fn post(&self, job: Option<Arc<Job>>, helpers: usize) {
        let mut slot = self.job.lock().expect(UNPOISONED);
        *slot = job;
        self.posted.fetch_add(1, Ordering::Relaxed);
        let watching = self.watching.load(Ordering::Relaxed);
        drop(slot);
        (watching..helpers).for_each(|_| self.wake.notify_one());
    }

    /// The loop of the helper with this number, which lasts until the board is closed.
    pub(super) fn help(&self, number: usize) {
        let (mut seen, mut was_useful) = (0, false);
        loop {
            let is_stale = || self.posted.load(Ordering::Relaxed) == seen;
            // Only a helper that had work spins, so a stream of small ops keeps only as many awake as it has tasks for.
            if was_useful {
                self.watching.fetch_add(1, Ordering::Relaxed);
                watch(|| !is_stale());
            }
            let mut slot = self.job.lock().expect(UNPOISONED);
            // Under the lock, so that a caller who counted on this thread has posted its job before the thread looks.
            self.watching.fetch_sub(was_useful.into(), Ordering::Relaxed);
            while is_stale() {
                slot = self.wake.wait(slot).expect(UNPOISONED);
            }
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
                // SAFETY: this task is not yet counted as done, so `Board::run` has not returned and the closure lives.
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
