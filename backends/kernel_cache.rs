//! The compiled kernels of one device. It is bounded, since each distinct expression of a program adds one.

use foldhash::HashMap;

use crate::plan::gpu::Code;

/// The most kernels that a GPU keeps, at some tens of KiB each.
pub(super) const ON_A_GPU: usize = 4096;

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

    /// Notes a use of `code`, and tells whether it is cached.
    pub(super) fn touch(&mut self, code: &Code) -> bool {
        self.clock += 1;
        self.entries.get_mut(code).map(|(_, used)| *used = self.clock).is_some()
    }

    pub(super) fn insert(&mut self, code: &Code, handle: T) {
        self.entries.insert(code.clone(), (handle, self.clock));
    }

    /// The handle of a kernel that was touched or inserted since the last [`trim`](Self::trim).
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

#[test]
fn the_least_recently_used_kernels_are_evicted() {
    let codes: Vec<_> = crate::testing::plans::all_kernels(false).into_iter().map(Code::Own).collect();
    let mut cache = KernelCache::new(3);
    for at in [0, 1, 2, 3, 0, 4] {
        if !cache.touch(&codes[at]) {
            cache.insert(&codes[at], at);
        }
    }
    assert_eq!(*cache.get(&codes[1]), 1);
    cache.trim();
    assert_eq!([0, 1, 2, 3, 4].map(|at| cache.touch(&codes[at])), [true, false, false, true, true]);
}
