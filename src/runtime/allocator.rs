//! The caching allocator, which stands between every tensor and its backend.
//!
//! A device runs its work in one order, so a block can be handed out again while queued work still uses it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    backends::{DeviceKind, executor::Driver},
    base::error::{ErrorKind, Result, bail},
    ir::Buffer,
};

const SMALLEST_BLOCK: usize = 256;

/// Block sizes between one power of two and the next.
const SIZES_PER_DOUBLING: usize = 8;

/// A tensor may borrow a block that is far too large for it, so that one pass with the largest shapes warms the
/// cache for the others. It may live long, so both the ratio and the waste of all such loans are bounded.
const MOST_LENT: usize = 64 << 20;
const MOST_LENT_RATIO: usize = 1024;

/// Blocks of ever new sizes would pile up, so the cache may hold this multiple of the most that was ever live.
const MOST_CACHED_RATIO: usize = 4;

/// A host that overcommits kills the process where a GPU would refuse, so a full cache is never told to yield.
const HOST_CACHE_LIMIT: usize = 1 << 30;

/// A device's use of memory, from [`Device::memory_stats`](crate::Device::memory_stats). Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// What tensors and workspaces hold now.
    pub live: usize,
    /// The most that was ever `live`.
    pub peak: usize,
    /// What waits in the cache to be used again.
    pub cached: usize,
    /// All that has been taken from the device: `live`, the unused ends of its blocks, and `cached`.
    pub reserved: usize,
    /// How often the cache had no block to give, and the device was asked.
    pub device_allocations: u64,
    /// What has been moved to the device, from the host or another device.
    pub uploaded: u64,
    /// What has been moved from it.
    pub downloaded: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Allocator(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    pub stats: MemoryStats,
    /// The most that may be reserved, and the most that may be cached.
    pub limit: Option<usize>,
    pub cache_limit: Option<usize>,
    /// By size and age. Ages fall, so that of equal blocks the one used last comes first.
    cached: BTreeMap<(usize, i64), Buffer>,
    sizes_by_age: BTreeMap<i64, usize>,
    age: i64,
    lent: usize,
    /// The peak, which no one resets.
    most_live: usize,
}

/// Gives a block back when its buffer is dropped.
struct Lease {
    allocator: Allocator,
    block: Option<Buffer>,
    bytes: usize,
    lent: usize,
}

/// `LOCKSTRIDE_MEMORY_CACHE`, or else what suits the kind of device.
pub(crate) fn default_cache_limit(kind: DeviceKind) -> Result<Option<usize>> {
    match std::env::var_os("LOCKSTRIDE_MEMORY_CACHE").filter(|text| !text.is_empty()) {
        None => Ok((kind != DeviceKind::Gpu).then_some(HOST_CACHE_LIMIT)),
        Some(text) => match text.to_str().and_then(|text| text.parse().ok()) {
            None => bail!(Argument, "LOCKSTRIDE_MEMORY_CACHE is {text:?}, and must be a number of bytes"),
            bytes => Ok(bytes),
        },
    }
}

/// Whether a block that is large enough for `bytes` wastes little on them.
fn suits(block: usize, bytes: usize) -> bool {
    block - bytes <= SMALLEST_BLOCK.max(bytes / 4)
}

impl Allocator {
    /// Reads or changes the state, and then frees what its limits leave no room for.
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let result = change(&mut state);
        state.trim(0);
        result
    }

    /// Frees every cached block, and waits, since queued work keeps memory from the driver.
    pub(crate) fn release(&self, driver: &mut dyn Driver) -> Result<()> {
        self.with(|state| while state.free_oldest() {});
        driver.wait()
    }

    /// `bytes` is not 0.
    pub(crate) fn allocate(&self, bytes: usize, driver: &mut dyn Driver) -> Result<Buffer> {
        let (block, lent) = match self.with(|state| state.reuse(bytes).ok_or_else(|| state.rounded(bytes))) {
            Ok(found) => found,
            Err(rounded) => match self.fresh(rounded, driver) {
                Err(why) if why.kind() == ErrorKind::OutOfMemory => {
                    self.release(driver)?;
                    (self.fresh(bytes, driver)?, 0)
                }
                Err(why) if why.kind() == ErrorKind::Limit => (self.fresh(bytes, driver)?, 0),
                other => (other?, 0),
            },
        };
        self.with(|State { stats, most_live, .. }| {
            stats.live += bytes;
            (stats.peak, *most_live) = (stats.peak.max(stats.live), stats.live.max(*most_live));
        });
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
    /// The smallest cached block that will do, and how much of it counts as lent.
    fn reuse(&mut self, bytes: usize) -> Option<(Buffer, usize)> {
        let (&key @ (size, _), _) = self.cached.range((bytes, i64::MIN)..).next()?;
        let lent = if suits(size, bytes) { 0 } else { size - bytes };
        // Under a limit, a loan could be what makes a later allocation fail.
        let may_lend = self.limit.is_none() && size / MOST_LENT_RATIO <= bytes.max(64) && self.lent + lent <= MOST_LENT;
        if lent > 0 && !may_lend {
            return None;
        }
        self.lent += lent;
        Some((self.remove(key), lent))
    }

    /// One of a few sizes, so that similar requests share blocks. A block that cannot be cached is exact.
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
        // The new block can stand in for a slightly smaller one, so a growing tensor leaves no trail.
        if let Some((&key, _)) = self.cached.range(..(size, i64::MIN)).next_back()
            && suits(size, key.0)
        {
            self.stats.reserved -= self.remove(key).bytes();
        }
        while self.stats.cached > self.most_live.saturating_mul(MOST_CACHED_RATIO).max(MOST_LENT) && self.free_oldest()
        {
        }
        self.trim(size);
        Ok(())
    }

    /// Frees the oldest blocks until the limits hold, with `coming` bytes more.
    fn trim(&mut self, coming: usize) {
        let passes = |bytes: usize, limit: Option<usize>| limit.is_some_and(|limit| bytes > limit);
        while (passes(self.stats.cached, self.cache_limit)
            || passes(self.stats.reserved.saturating_add(coming), self.limit))
            && self.free_oldest()
        {}
    }

    fn free_oldest(&mut self) -> bool {
        let Some((&age, &size)) = self.sizes_by_age.last_key_value() else { return false };
        self.stats.reserved -= self.remove((size, age)).bytes();
        true
    }

    fn remove(&mut self, key @ (size, age): (usize, i64)) -> Buffer {
        self.sizes_by_age.remove(&age);
        self.stats.cached -= size;
        self.cached.remove(&key).expect("both maps hold the same blocks")
    }

    fn keep(&mut self, block: Buffer) {
        let size = block.bytes();
        if self.cache_limit.is_some_and(|limit| size > limit) {
            self.stats.reserved -= size;
            return;
        }
        self.age -= 1;
        self.stats.cached += size;
        self.sizes_by_age.insert(self.age, size);
        self.cached.insert((size, self.age), block);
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
    use crate::backends::executor::{Properties, Sink};

    /// A device of 10,000 bytes, which gets freed memory back only when it is waited for.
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
            Properties::NATIVE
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
