//! The compiled kernels of one device. It is bounded, since each distinct expression of a program adds one.

use std::{num::NonZero, panic::resume_unwind, thread};

use foldhash::{HashMap, HashSet};

use crate::{
    base::{error::Result, sync::Mutex},
    plan::{Submission, gpu::Code},
};

/// The most kernels that a GPU keeps, at some tens of KiB each.
pub(super) const ON_A_GPU: usize = 4096;

/// The most kernels that compile at once. Each compiler takes about 100 MiB.
pub(super) const MOST_COMPILERS: usize = 8;

/// The stack of a thread that compiles, which is that of a main thread on Linux.
const STACK: usize = 8 << 20;

/// The kernel of each launch.
pub(super) fn codes<'a>(steps: &'a [Submission<'_>]) -> impl Iterator<Item = &'a Code> {
    steps.iter().flat_map(|step| &step.plan.launches).map(|launch| &launch.code)
}

/// Holds a backend's own handle for each kernel, and evicts the least recently used.
pub(super) struct KernelCache<T> {
    /// Each handle, with the time of its last use.
    entries: HashMap<Code, (T, u64)>,
    clock: u64,
    limit: usize,
}

impl<T> KernelCache<T> {
    pub(super) fn new(limit: usize) -> Self {
        Self { entries: HashMap::default(), clock: 0, limit }
    }

    /// Notes a use of each of `codes`, and returns those that are not cached, once each.
    pub(super) fn missing<'a>(&mut self, codes: impl IntoIterator<Item = &'a Code>) -> Vec<&'a Code> {
        let mut missing = Vec::new();
        for code in codes {
            self.clock += 1;
            match self.entries.get_mut(code) {
                Some((_, used)) => *used = self.clock,
                None => missing.push(code),
            }
        }
        if missing.len() > 1 {
            let mut seen = HashSet::default();
            missing.retain(|&code| seen.insert(code));
        }
        missing
    }

    /// Compiles each kernel from its source, on up to `threads` threads of which the caller's is one. It keeps those that
    /// compile, and returns the first failure.
    ///
    /// The threads are its own, since a thread that waits for rayon's pool may take up a task that needs this device.
    pub(super) fn fill<S: Sync>(
        &mut self,
        jobs: &[(&Code, S)],
        threads: usize,
        compile: impl Fn(&Code, &S) -> Result<T> + Sync,
    ) -> Result<()>
    where
        T: Send,
    {
        let queue = Mutex::new(jobs.iter().enumerate());
        let next = || queue.lock().next();
        let work = || Vec::from_iter(std::iter::from_fn(next).map(|(at, (code, source))| (at, compile(code, source))));
        let threads = threads.min(jobs.len()).min(thread::available_parallelism().map_or(1, NonZero::get));
        let mut compiled = thread::scope(|scope| {
            // The others do the share of a thread that cannot start.
            let spawn = |_| thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
            let mut compiled = work();
            compiled
                .extend(helpers.into_iter().flat_map(|helper| helper.join().unwrap_or_else(|why| resume_unwind(why))));
            compiled
        });
        compiled.sort_by_key(|&(at, _)| at);
        let mut outcome = Ok(());
        for (at, handle) in compiled {
            self.clock += 1;
            outcome =
                outcome.and(handle.map(|handle| drop(self.entries.insert(jobs[at].0.clone(), (handle, self.clock)))));
        }
        outcome
    }

    /// The handle of a kernel that was used or compiled since the last [`trim`](Self::trim).
    pub(super) fn get(&self, code: &Code) -> &T {
        &self.entries[code].0
    }

    /// Evicts down to the limit. It is a step of its own, since one submission may need more kernels than that.
    pub(super) fn trim(&mut self) {
        if self.entries.len() > self.limit {
            let mut times: Vec<_> = self.entries.values().map(|&(_, used)| used).collect();
            let oldest_kept = *times.select_nth_unstable(self.entries.len() - self.limit).1;
            self.entries.retain(|_, (_, used)| *used >= oldest_kept);
        }
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, time::Duration};

    use super::*;
    use crate::base::error::bail;

    fn some_codes() -> Vec<Code> {
        crate::testing::plans::hot_kernels().into_iter().map(Code::Own).collect()
    }

    #[test]
    fn the_least_recently_used_kernels_are_evicted() {
        let (codes, mut cache) = (some_codes(), KernelCache::new(2));
        for at in [0, 1, 0, 2] {
            let jobs: Vec<_> = cache.missing([&codes[at]]).into_iter().map(|code| (code, at)).collect();
            cache.fill(&jobs, 1, |_, &at| Ok(at)).unwrap();
        }
        assert_eq!(*cache.get(&codes[1]), 1);
        cache.trim();
        assert_eq!(cache.missing(codes.iter().chain(&codes)), [&codes[1]]);
    }

    #[test]
    fn kernels_compile_at_the_same_time_and_one_failure_loses_no_other() {
        let (codes, mut cache) = (some_codes(), KernelCache::new(3));
        let (sender, receiver) = mpsc::channel();
        let (receiver, has_cores) = (Mutex::new(receiver), thread::available_parallelism().unwrap().get() > 1);
        // The first job ends only once the second has run.
        let failure = cache.fill(&Vec::from_iter(codes.iter().zip(0..)), 2, |_, &at| match at {
            0 => Ok(!has_cores || receiver.lock().recv_timeout(Duration::from_secs(60)).is_ok()),
            1 => {
                sender.send(()).unwrap();
                bail!(Driver, "the second")
            }
            _ => Ok(true),
        });
        assert_eq!(failure.unwrap_err().message(), "the second");
        assert_eq!(cache.missing(&codes), [&codes[1]]);
        assert!(cache.get(&codes[0]));
    }
}
