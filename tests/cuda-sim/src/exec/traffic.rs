//! Counts what a launch would cost on hardware: its instructions, how many of its threads work, and its memory traffic.
//!
//! A request is a warp's n-th execution of one load or store since the last barrier. No cache is assumed, so a sector
//! that two requests need counts twice.

use super::{WARP, thread::Thread};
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
    /// The sectors that the same requests would have moved, had the bytes of each been adjacent and aligned.
    sectors_needed: usize,
    /// The PTX instructions of all threads.
    instructions: u64,
    /// The instructions that they would have run, had each done as much between two barriers as its block's busiest.
    turns_offered: u64,
    /// For each thread, its accesses since the last barrier.
    open: Vec<Vec<MemoryAccess>>,
}

/// One thread's part of a request.
#[derive(Clone, Copy)]
pub(super) struct MemoryAccess {
    pub instruction: usize,
    pub address: u64,
    pub space: Space,
    pub bytes: u64,
    pub is_store: bool,
}

impl Traffic {
    pub(super) fn note(&mut self, thread: usize, access: MemoryAccess) {
        if access.space != Space::Param {
            self.open.resize_with(self.open.len().max(thread + 1), Vec::new);
            self.open[thread].push(access);
        }
    }

    /// Counts what a block's threads have done since their last barrier. It is called when they have met at the next
    /// one, or ended.
    pub(super) fn settle(&mut self, threads: &mut [Thread]) {
        let done: Vec<_> = threads.iter_mut().map(|thread| std::mem::take(&mut thread.instructions)).collect();
        self.instructions += done.iter().sum::<u64>();
        self.turns_offered += done.iter().max().unwrap_or(&0) * done.len() as u64;

        let (mut open, mut parts) = (std::mem::take(&mut self.open), Vec::new());
        for warp in open.chunks_mut(WARP) {
            for (lane, own) in warp.iter_mut().enumerate() {
                own.sort_by_key(|access| access.instruction);
                let turns = own.chunk_by(|a, b| a.instruction == b.instruction).flat_map(|same| (0..).zip(same));
                parts.extend(turns.map(|(turn, &access)| ((access.instruction, turn), lane, access)));
                own.clear();
            }
            parts.sort_unstable_by_key(|&(request, lane, _)| (request, lane));
            parts.chunk_by(|a, b| a.0 == b.0).for_each(|request| self.serve(request));
            parts.clear();
        }
        self.open = open;
    }

    fn serve(&mut self, request: &[Part]) {
        let MemoryAccess { space, bytes, is_store, .. } = request[0].2;
        if space == Space::Global {
            *(if is_store { &mut self.sectors_stored } else { &mut self.sectors_loaded }) +=
                units(request, SECTOR).len();
            self.sectors_needed += (units(request, bytes).len() * bytes as usize).div_ceil(SECTOR as usize);
            return;
        }
        // Wide accesses are served half or a quarter of a warp at a time.
        let together = (BANKS * WORD / bytes.max(WORD)) as usize;
        for part in request.chunk_by(|a, b| a.1 / together == b.1 / together) {
            let mut depths = [0; BANKS as usize];
            units(part, WORD).into_iter().for_each(|word| depths[(word % BANKS) as usize] += 1);
            let passes = depths.into_iter().fold(1, usize::max);
            (self.passes, self.conflicts) = (self.passes + passes, self.conflicts + passes - 1);
        }
    }

    pub(crate) fn to_json(&self, kernel: &str, function: usize, threads: u64) -> String {
        let Self {
            sectors_loaded, sectors_stored, passes, conflicts, sectors_needed, instructions, turns_offered, ..
        } = self;
        format!(
            "{{\"kernel\":\"{kernel}\",\"sectors_loaded\":{sectors_loaded},\"sectors_stored\":{sectors_stored},\
             \"shared_passes\":{passes},\"bank_conflicts\":{conflicts},\"sectors_needed\":{sectors_needed},\
             \"threads\":{threads},\"instructions\":{instructions},\"turns_offered\":{turns_offered},\
             \"function\":{function}}}"
        )
    }
}

/// An access with its request, as the instruction and the turn, and with its thread's lane in the warp.
type Part = ((usize, usize), usize, MemoryAccess);

/// The distinct units of `size` bytes that some accesses touch.
fn units(parts: &[Part], size: u64) -> Vec<u64> {
    let touched = |&(.., MemoryAccess { address, bytes, .. }): &Part| address / size..=(address + bytes - 1) / size;
    let mut units: Vec<_> = parts.iter().flat_map(touched).collect();
    units.sort_unstable();
    units.dedup();
    units
}
