//! The synchronisation types of the hand-off. The model in `tests.rs` replaces them with loom's.

use std::time::{Duration, Instant};
pub(super) use std::{
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicBool, AtomicUsize},
    },
    thread::{self, Thread},
};

/// How long a thread looks for more work, or for the last task to end, before it sleeps.
const AWAKE: Duration = Duration::from_micros(100);

/// Spins until `is_ready` is true or the time is up, and returns which. It yields, since the thread that it waits for
/// may need this processor.
pub(super) fn watch(is_ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !(0..64).inspect(|_| std::hint::spin_loop()).any(|_| is_ready()) {
        if start.elapsed() > AWAKE {
            return false;
        }
        thread::yield_now();
    }
    true
}
