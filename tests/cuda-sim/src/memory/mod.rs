//! Address spaces. Each allocation has an address range to itself, far from any other and never used
//! again, so a stray or stale pointer is always caught and its allocation can be named.

mod races;
mod region;

pub(crate) use self::{
    races::{Accessor, Clock},
    region::Region,
};
use crate::{
    fault::{Result, bail},
    ptx::Shared,
};

/// How many address bits each allocation has to itself.
const GLOBAL_BITS: u32 = 40;
const SHARED_BITS: u32 = 24;

/// What `cuMemAlloc` promises.
const GLOBAL_ALIGNMENT: u64 = 256;

/// The start of allocation `index`: the middle of its range, aligned to `alignment` and to nothing larger.
const fn address(index: usize, bits: u32, alignment: u64) -> u64 {
    ((index as u64 + 1) << bits) + (1 << (bits - 1)) + alignment
}

/// The address of a kernel's shared variable. It fits 32 bits, as on hardware.
pub(crate) const fn shared_address(index: usize, alignment: u64) -> u64 {
    address(index, SHARED_BITS, alignment)
}

pub(crate) struct Memory {
    /// `None` once freed.
    regions: Vec<Option<Region>>,
    bits: u32,
}

impl Memory {
    pub(crate) fn global() -> Self {
        Self { regions: Vec::new(), bits: GLOBAL_BITS }
    }

    /// One block's shared variables, each at its [`shared_address`].
    pub(crate) fn shared(variables: &[Shared]) -> Self {
        let region = |Shared { name, address, bytes }: &Shared| {
            Some(Region::new(format!("shared variable {name}"), *address, *bytes))
        };
        Self { regions: variables.iter().map(region).collect(), bits: SHARED_BITS }
    }

    pub(crate) fn allocate(&mut self, bytes: u64) -> u64 {
        let index = self.regions.len();
        let start = address(index, self.bits, GLOBAL_ALIGNMENT);
        self.regions.push(Some(Region::new(format!("allocation {index}"), start, bytes)));
        start
    }

    pub(crate) fn free(&mut self, start: u64) -> Result<()> {
        self.size_of(start)?;
        self.regions[(start >> self.bits) as usize - 1] = None;
        Ok(())
    }

    /// The size of the allocation that starts at `start`.
    pub(crate) fn size_of(&mut self, start: u64) -> Result<u64> {
        match self.locate(start, 1)? {
            (region, 0) => Ok(region.len),
            (region, offset) => bail!(InvalidValue, "this is byte {offset} of {}, not its start", region.name),
        }
    }

    /// The region that holds `len` bytes from `at`, and their offset in it.
    pub(crate) fn locate(&mut self, at: u64, len: u64) -> Result<(&mut Region, u64)> {
        let index = ((at >> self.bits) as usize).wrapping_sub(1);
        let region = match self.regions.get_mut(index) {
            Some(Some(region)) => region,
            Some(None) => bail!(IllegalAddress, "use after free of allocation {index}"),
            None => bail!(IllegalAddress, "out of bounds: nothing was allocated near {at:#x}"),
        };
        let offset = at.wrapping_sub(region.start);
        if offset.checked_add(len).is_none_or(|end| end > region.len) {
            bail!(
                IllegalAddress,
                "out of bounds: {len} bytes at offset {} of {}, which has {}",
                offset as i64,
                region.name,
                region.len
            );
        }
        Ok((region, offset))
    }
}
