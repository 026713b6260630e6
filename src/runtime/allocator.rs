//! The caching allocator. `Device::allocate` takes the memory of every tensor from it.
//!
//! A device runs its work in one order, so a block can be handed out again while queued work still uses it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::{
    backends::executor::{Driver, Properties},
    base::{
        error::{ErrorKind, Result, bail},
        sync::Mutex,
    },
    ir::Buffer,
};

const SMALLEST_BLOCK: usize = 256;

/// The number of block sizes from one power of two to the next.
const SIZES_PER_DOUBLING: usize = 8;

/// The most bytes that all loans together may waste. A *loan* gives a tensor a cached block that is far too large for
/// it, so that one pass with the largest shapes warms the cache for smaller ones. The tensor may live long, so the
/// ratio of the two sizes is bounded too.
const MOST_LENT: usize = 64 << 20;
const MOST_LENT_RATIO: usize = 1024;

/// The cache may hold this multiple of the peak of live bytes. Without a bound, blocks of ever new sizes would pile up.
const MOST_CACHED_RATIO: usize = 4;

/// The default cache limit for host memory. A host that overcommits kills the process instead of refusing an
/// allocation, so the allocator would never learn that it should release its cache.
const HOST_CACHE_LIMIT: usize = 1 << 30;

/// A device's use of memory, from [`Device::memory_stats`](crate::Device::memory_stats). Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The bytes that tensors and workspaces hold now.
    pub live: usize,
    /// The highest value of `live`.
    pub peak: usize,
    /// The bytes of free blocks that are cached for reuse.
    pub cached: usize,
    /// All that has been taken from the device: `live`, the unused ends of its blocks, and `cached`.
    pub reserved: usize,
    /// How many blocks were allocated from the device, because the cache had none that fitted.
    pub device_allocations: u64,
    /// The bytes moved to the device, from the host or another device.
    pub uploaded: u64,
    /// The bytes moved from the device.
    pub downloaded: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Allocator(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    pub stats: MemoryStats,
    /// The most bytes that may be reserved, and the most that may be cached.
    pub limit: Option<usize>,
    pub cache_limit: Option<usize>,
    /// The free blocks of each size, oldest first, each with the value of `clock` when it was freed. An empty list stays
    /// until the next allocation from the device, so that a loop of ops does not change the tree.
    cached: BTreeMap<usize, VecDeque<(u64, Buffer)>>,
    clock: u64,
    lent: usize,
    /// Like `stats.peak`, but never reset.
    most_live: usize,
    /// Blocks that have left the cache. They are dropped once the lock is released, since that calls the driver.
    freed: Vec<Buffer>,
}

/// Returns a block to the allocator when its buffer is dropped.
struct Lease {
    allocator: Allocator,
    block: Option<Buffer>,
    bytes: usize,
    lent: usize,
}

/// The cache limit from `LOCKSTRIDE_MEMORY_CACHE`, or else the default for such a device.
pub(crate) fn default_cache_limit(device: Properties) -> Result<Option<usize>> {
    match std::env::var_os("LOCKSTRIDE_MEMORY_CACHE").filter(|text| !text.is_empty()) {
        None => Ok(device.shares_host_memory.then_some(HOST_CACHE_LIMIT)),
        Some(text) => match text.to_str().and_then(|text| text.parse().ok()) {
            None => bail!(Argument, "LOCKSTRIDE_MEMORY_CACHE is {text:?}, and must be a number of bytes"),
            bytes => Ok(bytes),
        },
    }
}

/// Whether a block, which is large enough for `bytes`, fits them with little waste.
fn suits(block: usize, bytes: usize) -> bool {
    block - bytes <= SMALLEST_BLOCK.max(bytes / 4)
}

impl Allocator {
    /// Reads or changes the state, and then frees cached blocks until the limits hold.
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let result = change(&mut state);
        state.trim(0);
        let freed = std::mem::take(&mut state.freed);
        drop((state, freed));
        result
    }

    #[cfg(unix)]
    pub(super) fn lock_for_fork(&self) -> impl Sized {
        self.0.lock()
    }

    /// Frees every cached block, and waits for the device, since the driver cannot reclaim what queued work still uses.
    pub(crate) fn release(&self, driver: &mut dyn Driver) -> Result<()> {
        self.with(|State { cached, stats, freed, .. }| {
            stats.reserved -= std::mem::take(&mut stats.cached);
            freed.extend(std::mem::take(cached).into_values().flatten().map(|(_, block)| block));
        });
        // A browser is told to free the memory, and does so in its own time.
        driver.wait().or_else(|why| if why.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(why) })
    }

    /// Allocates `bytes`, which must not be 0, from the cache or else from the driver.
    pub(crate) fn allocate(&self, bytes: usize, driver: &mut dyn Driver) -> Result<Buffer> {
        let reused = self.0.lock().reuse(bytes);
        let (block, lent) = match reused {
            Some(found) => found,
            None => {
                let block = match self.fresh(self.with(|state| state.rounded(bytes)), driver) {
                    Err(why) if why.kind() == ErrorKind::OutOfMemory => {
                        self.release(driver)?;
                        self.fresh(bytes, driver)?
                    }
                    Err(why) if why.kind() == ErrorKind::Limit => self.fresh(bytes, driver)?,
                    other => other?,
                };
                self.with(|state| state.count_live(bytes));
                (block, 0)
            }
        };
        Ok(block.part(0..bytes, |block| Lease { allocator: self.clone(), block: Some(block), bytes, lent }))
    }

    fn fresh(&self, size: usize, driver: &mut dyn Driver) -> Result<Buffer> {
        self.with(|state| state.make_room(size))?;
        let block = driver.allocate(size)?;
        self.with(|State { stats, .. }| {
            stats.reserved += size;
            stats.device_allocations += 1;
        });
        Ok(block)
    }
}

impl State {
    /// Takes the smallest cached block that can serve `bytes`. Also returns how much of it counts as lent.
    fn reuse(&mut self, bytes: usize) -> Option<(Buffer, usize)> {
        let (&size, blocks) = self.cached.range_mut(bytes..).find(|(_, blocks)| !blocks.is_empty())?;
        let lent = if suits(size, bytes) { 0 } else { size - bytes };
        // Under a limit, a loan could be what makes a later allocation fail.
        let may_lend = self.limit.is_none() && size / MOST_LENT_RATIO <= bytes.max(64) && self.lent + lent <= MOST_LENT;
        if lent > 0 && !may_lend {
            return None;
        }
        let (_, block) = blocks.pop_back()?;
        self.lent += lent;
        self.stats.cached -= size;
        self.count_live(bytes);
        Some((block, lent))
    }

    fn count_live(&mut self, bytes: usize) {
        self.stats.live += bytes;
        self.stats.peak = self.stats.peak.max(self.stats.live);
        self.most_live = self.most_live.max(self.stats.live);
    }

    /// Rounds `bytes` up to a size class, so that similar requests share blocks. It does not round if the block would
    /// then exceed the cache limit or the memory limit.
    fn rounded(&self, bytes: usize) -> usize {
        let size = bytes.next_multiple_of(SMALLEST_BLOCK.max((1 << bytes.ilog2()) / SIZES_PER_DOUBLING));
        let room = self.limit.map(|limit| limit.saturating_sub(self.in_use()));
        if size <= [self.cache_limit, room].into_iter().flatten().fold(isize::MAX as usize, usize::min) {
            size
        } else {
            bytes
        }
    }

    fn in_use(&self) -> usize {
        self.stats.reserved - self.stats.cached
    }

    fn make_room(&mut self, size: usize) -> Result<()> {
        if let Some(limit) = self.limit.filter(|&limit| size > limit.saturating_sub(self.in_use())) {
            let (used, live) = (self.in_use(), self.stats.live);
            bail!(
                OutOfMemory,
                "{size} bytes more than the {used} in use ({live} live) exceed the memory limit of {limit} bytes"
            );
        }
        self.cached.retain(|_, blocks| !blocks.is_empty());
        // Free a slightly smaller cached block, which the new one replaces, so that a growing tensor does not leave a
        // block of each size behind.
        if let Some((&smaller, _)) = self.cached.range(..size).next_back()
            && suits(size, smaller)
        {
            self.free_oldest_of(smaller);
        }
        while self.stats.cached > self.most_live.saturating_mul(MOST_CACHED_RATIO).max(MOST_LENT) && self.free_oldest()
        {
        }
        self.trim(size);
        if self.stats.reserved.checked_add(size).is_none() {
            bail!(
                OutOfMemory,
                "{size} more bytes would pass the {} that a device can hold on this platform",
                usize::MAX
            );
        }
        Ok(())
    }

    /// Frees the oldest cached blocks until the limits hold, leaving room to reserve `coming` more bytes.
    fn trim(&mut self, coming: usize) {
        let passes = |bytes: usize, limit: Option<usize>| limit.is_some_and(|limit| bytes > limit);
        while (passes(self.stats.cached, self.cache_limit)
            || passes(self.stats.reserved.saturating_add(coming), self.limit))
            && self.free_oldest()
        {}
    }

    /// Frees the block that has been in the cache longest, and returns whether there was one.
    fn free_oldest(&mut self) -> bool {
        let oldest = self.cached.iter().filter_map(|(&size, blocks)| Some((blocks.front()?.0, size))).min();
        oldest.map(|(_, size)| self.free_oldest_of(size)).is_some()
    }

    fn free_oldest_of(&mut self, size: usize) {
        let oldest = self.cached.get_mut(&size).and_then(VecDeque::pop_front);
        self.freed.push(oldest.expect("a block of this size is cached").1);
        self.stats.cached -= size;
        self.stats.reserved -= size;
    }

    fn keep(&mut self, block: Buffer) {
        let size = block.bytes();
        if self.cache_limit.is_some_and(|limit| size > limit) {
            self.stats.reserved -= size;
            return self.freed.push(block);
        }
        self.clock += 1;
        self.stats.cached += size;
        self.cached.entry(size).or_default().push_back((self.clock, block));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.allocator.with(|state| {
            state.stats.live -= self.bytes;
            state.lent -= self.lent;
            self.block.take().into_iter().for_each(|block| state.keep(block));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::backends::executor::Sink;

    /// A mock device of 10,000 bytes, which reclaims freed memory only when it is waited for.
    #[derive(Default)]
    struct Small {
        used: usize,
        freed: Arc<AtomicUsize>,
        requests: Vec<usize>,
    }

    struct Block(usize, Arc<AtomicUsize>);

    impl Drop for Block {
        fn drop(&mut self) {
            self.1.fetch_add(self.0, Relaxed);
        }
    }

    impl Driver for Small {
        fn properties(&self) -> Properties {
            Properties::HOST
        }

        fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
            self.requests.push(bytes);
            if self.used + bytes > 10_000 {
                bail!(OutOfMemory, "full");
            }
            self.used += bytes;
            Ok(Buffer::new(bytes, Block(bytes, Arc::clone(&self.freed))))
        }

        fn wait(&mut self) -> Result<()> {
            self.used -= self.freed.swap(0, Relaxed);
            Ok(())
        }

        fn write(&mut self, _: &Buffer, _: usize, _: &[u8]) -> Result<()> {
            unreachable!()
        }

        fn read(&mut self, _: &Buffer, _: usize, _: &mut [u8]) -> Result<()> {
            unreachable!()
        }

        fn stream(&mut self, _: &Buffer, _: std::ops::Range<usize>, _: Sink<'_>) -> Result<()> {
            unreachable!()
        }

        fn copy(&mut self, _: &Buffer, _: &Buffer) -> Result<()> {
            unreachable!()
        }
    }

    #[test]
    fn out_of_memory_releases_the_cache_and_tries_once_more() {
        let (allocator, mut device) = (Allocator::default(), Small::default());
        drop(allocator.allocate(4096, &mut device).unwrap());
        let _held = allocator.allocate(9999, &mut device).unwrap();
        assert_eq!(allocator.allocate(2, &mut device).err().unwrap().kind(), ErrorKind::OutOfMemory);
        assert_eq!(device.requests, [4096, 10_240, 9999, 256, 2]);
        assert_eq!(allocator.with(|state| (state.stats.live, state.stats.reserved)), (9999, 9999));
    }
}
