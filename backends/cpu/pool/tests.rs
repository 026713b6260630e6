//! Checks the real hand-off with loom, which tries the threads' interleavings and the reorderings that atomics allow.

#[allow(clippy::duplicate_mod, reason = "it is compiled again, on loom's types")]
#[path = "handoff.rs"]
mod handoff;

/// loom's types, in place of the standard library's.
mod sync {
    pub(super) use std::sync::Arc;

    pub(super) use loom::{
        sync::{
            Condvar, Mutex,
            atomic::{AtomicBool, AtomicUsize},
        },
        thread::{self, Thread},
    };

    /// Checks once instead of spinning, since loom tries that one check at every point in time.
    pub(super) fn watch(is_ready: impl Fn() -> bool) -> bool {
        is_ready()
    }
}

use loom::cell::UnsafeCell;

/// One element for each task. loom fails if an access is not ordered after the one before.
struct Elements(Vec<UnsafeCell<usize>>);

// SAFETY: loom checks every access.
unsafe impl Sync for Elements {}

/// Runs `jobs` jobs of `tasks` tasks in turn. Each task must run once, after all earlier work, and before its job
/// returns. loom also fails if a thread never wakes.
fn model(threads: usize, jobs: usize, tasks: usize, preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let board = sync::Arc::new(handoff::Board::default());
        let helper = |number| {
            let board = sync::Arc::clone(&board);
            loom::thread::spawn(move || board.help(number))
        };
        let helpers: Vec<_> = (1..threads).map(helper).collect();
        let elements = &Elements((0..tasks).map(|_| UnsafeCell::new(0)).collect());
        for job in 1..=jobs {
            // SAFETY: loom checks every access.
            board.run(threads, tasks, &|task| { elements }.0[task].with_mut(|element| unsafe { *element += 1 }));
            // SAFETY: as above.
            assert!(elements.0.iter().all(|element| element.with(|element| unsafe { *element }) == job));
        }
        board.close(threads);
        helpers.into_iter().for_each(|helper| helper.join().unwrap());
    });
}

#[test]
fn one_helper_takes_part_in_successive_jobs() {
    model(2, 2, 3, 3);
}

#[test]
fn two_helpers_share_one_job() {
    model(3, 1, 3, 2);
}
