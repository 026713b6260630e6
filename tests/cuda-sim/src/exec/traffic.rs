//! Counts what a launch's loads and stores would cost on hardware.
//!
//! A request is a warp's n-th execution of one instruction since the last barrier. No cache is assumed, so a sector
//! that two requests need counts twice.

use std::collections::{BTreeSet, HashMap};

use super::WARP;
use crate::ptx::Space;

/// Global memory moves in whole sectors of this many bytes.
const SECTOR: u64 = 32;

/// Shared memory serves one word from each of its banks in a pass.
const BANKS: u64 = 32;
const WORD: u64 = 4;

#[derive(Default)]
pub(crate) struct Traffic {
    sectors_loaded: usize,
    sectors_stored: usize,
    /// The passes through shared memory, and how many of them are due to bank conflicts.
    passes: usize,
    conflicts: usize,
    /// How often each thread has run each instruction since the last barrier.
    turns: HashMap<(usize, usize), usize>,
    /// The open requests, by warp, instruction and turn.
    requests: HashMap<(usize, usize, usize), Request>,
}

struct Request {
    access: MemoryAccess,
    /// Each participating thread, with its address.
    addresses: Vec<(usize, u64)>,
}

/// The access that an instruction makes in each thread.
pub(super) struct MemoryAccess {
    pub space: Space,
    pub bytes: u64,
    pub is_store: bool,
}

impl Traffic {
    pub(super) fn note(&mut self, thread: usize, instruction: usize, address: u64, access: MemoryAccess) {
        let turn = self.turns.entry((thread, instruction)).or_default();
        *turn += 1;
        let request = self.requests.entry((thread / WARP, instruction, *turn));
        request.or_insert(Request { access, addresses: Vec::new() }).addresses.push((thread, address));
    }

    /// Counts the open requests. It is called when a block's threads have met at a barrier, or ended.
    pub(super) fn settle(&mut self) {
        self.turns.clear();
        for (_, Request { access: MemoryAccess { space, bytes, is_store }, mut addresses }) in self.requests.drain() {
            let units = |addresses: &[(usize, u64)], size: u64| -> BTreeSet<_> {
                addresses.iter().flat_map(|&(_, address)| address / size..=(address + bytes - 1) / size).collect()
            };
            match space {
                Space::Global if is_store => self.sectors_stored += units(&addresses, SECTOR).len(),
                Space::Global => self.sectors_loaded += units(&addresses, SECTOR).len(),
                Space::Param => {}
                Space::Shared => {
                    // Wide accesses are served half or a quarter of a warp at a time.
                    let together = (BANKS * WORD / bytes.max(WORD)) as usize;
                    addresses.sort_unstable();
                    for part in addresses.chunk_by(|a, b| a.0 / together == b.0 / together) {
                        let mut depths = [0; BANKS as usize];
                        units(part, WORD).into_iter().for_each(|word| depths[(word % BANKS) as usize] += 1);
                        let passes = depths.into_iter().fold(1, usize::max);
                        (self.passes, self.conflicts) = (self.passes + passes, self.conflicts + passes - 1);
                    }
                }
            }
        }
    }

    pub(crate) fn to_json(&self, kernel: &str) -> String {
        let Self { sectors_loaded, sectors_stored, passes, conflicts, .. } = self;
        format!(
            "{{\"kernel\":\"{kernel}\",\"sectors_loaded\":{sectors_loaded},\"sectors_stored\":{sectors_stored},\
             \"shared_passes\":{passes},\"bank_conflicts\":{conflicts}}}"
        )
    }
}
