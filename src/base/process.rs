//! Tells a forked child from its parent. A child has only the thread that forked, and its copies of the parent's thread
//! pools and GPU drivers do not work.

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use super::error::{Result, bail};

/// The number of forks between the process that first opened a device and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Process(usize);

impl Process {
    pub(crate) fn current() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub(crate) fn is_current(self) -> bool {
        self == Self::current()
    }

    /// Fails in a forked child of the process that started a GPU `backend`.
    pub(crate) fn check_current(self, backend: impl std::fmt::Display) -> Result<()> {
        if !self.is_current() {
            bail!(
                Unavailable,
                "this process was forked after its parent had started the {backend} backend, and a GPU driver does not \
                 survive a fork. Use the CPU here, or start a new process, as Python's `spawn` method does"
            );
        }
        Ok(())
    }
}

/// Records a fork. The runtime calls it in the child.
#[cfg(unix)]
pub(crate) fn note_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// A static value that each process makes for itself on first use, since a thread of the parent may have left the
/// inherited one locked or half made.
pub(crate) struct PerProcess<T> {
    made: AtomicPtr<(Process, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new(make: fn() -> T) -> Self {
        Self { made: AtomicPtr::new(std::ptr::null_mut()), make }
    }

    pub(crate) fn get(&self) -> &T {
        loop {
            let found = self.made.load(Ordering::Acquire);
            // SAFETY: a pointer that was stored is never freed.
            if let Some((process, value)) = unsafe { found.as_ref() }
                && process.is_current()
            {
                return value;
            }
            // Of threads that race here, one wins. The others' values, and the parent's, are leaked.
            let new = Box::into_raw(Box::new((Process::current(), (self.make)())));
            let _ = self.made.compare_exchange(found, new, Ordering::Release, Ordering::Relaxed);
        }
    }
}
