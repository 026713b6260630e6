//! The library's locks. They are built on the standard library's, which a forked child can go on using. parking_lot's
//! cannot, since its table of waiting threads would still list those of the parent.

use std::{
    cell::Cell,
    marker::PhantomData,
    ops::Deref,
    sync::{
        MutexGuard, PoisonError, TryLockError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use web_time::Instant;

/// A mutex that stays usable after a panic, such as one in the CPU body of a user's kernel.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How long the first waiting thread lets others overtake it. Strict turns would cost each small op a switch of threads.
const PATIENCE: Duration = Duration::from_micros(500);

/// A lock that its owner may take again, and that a thread in a tight loop cannot keep from the others.
pub(crate) struct ReentrantMutex<T> {
    lock: Mutex<()>,
    /// The [`thread_id`] of the thread that holds `lock`, or 0.
    owner: AtomicUsize,
    /// Threads that find `lock` taken queue here.
    queue: Mutex<()>,
    /// Whether the first in the queue has run out of patience, so that newcomers must queue too.
    is_claimed: AtomicBool,
    value: T,
}

// SAFETY: only the thread that holds the lock can reach the value.
unsafe impl<T: Send> Sync for ReentrantMutex<T> {}

/// Guards must be dropped in the reverse order of their making, as scopes do it.
pub(crate) struct ReentrantGuard<'a, T> {
    mutex: &'a ReentrantMutex<T>,
    /// `None` in all but the outermost guard.
    held: Option<MutexGuard<'a, ()>>,
    not_sync: PhantomData<Cell<()>>,
}

/// A number that is not 0, and that no other live thread has.
fn thread_id() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl<T> ReentrantMutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { lock: Mutex::new(()), owner: 0.into(), queue: Mutex::new(()), is_claimed: false.into(), value }
    }

    pub(crate) fn lock(&self) -> ReentrantGuard<'_, T> {
        let held = (!self.is_owned()).then(|| {
            let overtaking = if self.is_claimed.load(Relaxed) { None } else { self.lock.try_lock() };
            overtaking.unwrap_or_else(|| self.wait(&self.queue.lock()))
        });
        self.guard(held)
    }

    /// As [`lock`](Self::lock), but it keeps the queue empty too. A fork then leaves no part of the lock to a thread that
    /// the child lacks.
    #[cfg(unix)]
    pub(crate) fn lock_for_fork(&self) -> impl Sized {
        (!self.is_owned()).then(|| {
            let first = self.queue.lock();
            (self.guard(Some(self.wait(&first))), first)
        })
    }

    fn is_owned(&self) -> bool {
        self.owner.load(Relaxed) == thread_id()
    }

    fn guard<'a>(&'a self, held: Option<MutexGuard<'a, ()>>) -> ReentrantGuard<'a, T> {
        self.owner.store(thread_id(), Relaxed);
        ReentrantGuard { mutex: self, held, not_sync: PhantomData }
    }

    /// Takes the lock, as the first thread in the queue.
    #[cold]
    fn wait(&self, _first: &MutexGuard<'_, ()>) -> MutexGuard<'_, ()> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if let Some(held) = self.lock.try_lock() {
                return held;
            }
            std::thread::yield_now();
        }
        self.is_claimed.store(true, Relaxed);
        let held = self.lock.lock();
        self.is_claimed.store(false, Relaxed);
        held
    }
}

impl<T> Deref for ReentrantGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.mutex.value
    }
}

impl<T> Drop for ReentrantGuard<'_, T> {
    fn drop(&mut self) {
        if self.held.is_some() {
            self.mutex.owner.store(0, Relaxed);
        }
    }
}

#[test]
fn a_reentrant_mutex_excludes_other_threads_and_lets_a_waiting_one_in() {
    let (count, is_done) = (ReentrantMutex::new(Cell::new(0u64)), AtomicBool::new(false));
    let add = |pause: Duration| {
        let outer = count.lock();
        let before = count.lock().get();
        std::thread::sleep(pause);
        outer.set(before + 1);
    };
    let greedy = std::thread::scope(|scope| {
        let greedy = scope.spawn(|| (0..).take_while(|_| !is_done.load(Relaxed)).map(|_| add(2 * PATIENCE)).count());
        (0..50).for_each(|_| (add(Duration::ZERO), std::thread::sleep(PATIENCE)).0);
        is_done.store(true, Relaxed);
        greedy.join().unwrap()
    });
    assert_eq!(count.lock().get(), 50 + greedy as u64);
}
