//! The interpreter for one thread: its registers, and the execution of its instructions.

use super::traffic::{MemoryAccess, Traffic};
use crate::{
    fault::{Result, bail},
    memory::{Accessor, Clock, Memory},
    ptx::{Access, Function, Kernel, Op, Slot, Space},
};

/// A thread that branches this often is taken to hang.
const MAX_BRANCHES: u32 = 1 << 24;

/// What the threads of one block share.
pub(super) struct Machine<'a> {
    pub kernel: &'a Kernel,
    pub params: &'a [u8],
    pub global: &'a mut Memory,
    pub shared: Memory,
    pub clock: &'a mut Clock,
    pub traffic: Option<&'a mut Traffic>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    AtBarrier,
    AtShuffle,
    Ended,
}

pub(super) struct Thread {
    /// Its number within the block.
    pub index: usize,
    pub slots: Vec<u64>,
    pub state: State,
    /// The instruction that it ran last, or waits at.
    pub last: usize,
    /// How many instructions it has run since they were last counted.
    pub instructions: u64,
    next: usize,
    branches: u32,
}

impl Thread {
    pub(super) fn new(kernel: &Kernel, index: usize) -> Self {
        Self { index, slots: kernel.slots.clone(), state: State::Ended, last: 0, instructions: 0, next: 0, branches: 0 }
    }

    /// Resets the thread for a new block, with these values of the [`SPECIAL`](crate::ptx::SPECIAL) registers.
    pub(super) fn start(&mut self, special: [[u32; 3]; 4]) {
        for (slot, &value) in self.slots.iter_mut().zip(special.as_flattened()) {
            *slot = value.into();
        }
        (self.state, self.next, self.branches) = (State::Ready, 0, 0);
    }

    /// Runs until it must wait, or ends.
    pub(super) fn run(&mut self, machine: &mut Machine<'_>) -> Result<()> {
        while self.state == State::Ready {
            let Some(instruction) = machine.kernel.code.get(self.next) else { bail!(LaunchFailed, "ran off the end") };
            self.last = self.next;
            self.next += 1;
            self.instructions += 1;
            if instruction.guard.is_some_and(|(predicate, wanted)| (self.slots[predicate] & 1 == 1) != wanted) {
                continue;
            }
            match &instruction.op {
                Op::Compute { dst, src: [a, b, c, d], function } => {
                    self.slots[*dst] = function([self.slots[*a], self.slots[*b], self.slots[*c], self.slots[*d]]);
                }
                Op::Unpack { dst, src, bits } => {
                    let whole = self.slots[*src];
                    (0..).zip(dst).for_each(|(at, &part)| self.slots[part] = whole >> (at * bits));
                }
                Op::Load(access) => self.load(access, machine)?,
                Op::Store(access) => self.store(access, machine)?,
                Op::Atomic { access, operand, function } => self.atomic(access, *operand, function, machine)?,
                Op::Branch(_) if self.branches == MAX_BRANCHES => {
                    bail!(LaunchTimeout, "still running after {MAX_BRANCHES} branches")
                }
                Op::Branch(target) => (self.next, self.branches) = (*target, self.branches + 1),
                Op::Barrier => self.state = State::AtBarrier,
                Op::Shuffle(_) => self.state = State::AtShuffle,
                Op::Exit => self.state = State::Ended,
                Op::Trap => bail!(LaunchFailed, "trap"),
            }
        }
        Ok(())
    }

    /// The address, the size of one element, and the size of the whole access, to which it must be aligned.
    fn resolve(&self, access: &Access, is_store: bool, machine: &mut Machine<'_>) -> Result<(u64, usize, usize)> {
        let address = self.slots[access.base].wrapping_add_signed(access.offset);
        let address = if access.space == Space::Shared { u64::from(address as u32) } else { address };
        let size = access.ty.bits() as usize / 8;
        let len = size * access.values.len();
        let excess = address & (len as u64 - 1);
        if excess != 0 {
            bail!(MisalignedAddress, "misaligned access of {len} bytes, {excess} bytes past a boundary");
        }
        if let Some(traffic) = &mut machine.traffic {
            let (instruction, space) = (self.last, access.space);
            traffic.note(self.index, MemoryAccess { instruction, address, space, bytes: len as u64, is_store });
        }
        Ok((address, size, len))
    }

    fn load(&mut self, access: &Access, machine: &mut Machine<'_>) -> Result<()> {
        let (address, size, len) = self.resolve(access, false, machine)?;
        // Eight spare bytes let each element be read as a whole slot.
        let mut bytes = [0; 24];
        if access.space == Space::Param {
            let Some(found) = machine.params.get(address as usize..).and_then(|rest| rest.get(..len)) else {
                bail!(IllegalAddress, "out of bounds: {len} bytes at offset {address} of the parameters");
            };
            bytes[..len].copy_from_slice(found);
        } else {
            let memory = if access.space == Space::Shared { &mut machine.shared } else { &mut *machine.global };
            let (region, offset) = memory.locate(address, len as u64)?;
            region.read(
                offset,
                &mut bytes[..len],
                Some(Accessor { clock: machine.clock, thread: self.index, non_coherent: access.non_coherent }),
            )?;
        }
        for (at, &slot) in access.values.iter().enumerate() {
            let word = bytes[at * size..].first_chunk().expect("the spare bytes");
            self.slots[slot] = access.ty.integer(u64::from_le_bytes(*word)) as u64;
        }
        Ok(())
    }

    /// Runs an atomic operation. The race detector ignores atomics.
    fn atomic(&mut self, access: &Access, operand: Slot, function: &Function, machine: &mut Machine<'_>) -> Result<()> {
        let (address, size, _) = self.resolve(access, true, machine)?;
        let memory = if access.space == Space::Shared { &mut machine.shared } else { &mut *machine.global };
        let ((region, offset), mut bytes) = (memory.locate(address, size as u64)?, [0; 8]);
        region.read(offset, &mut bytes[..size], None)?;
        let new = function([u64::from_le_bytes(bytes), self.slots[operand], 0, 0]);
        self.slots[access.values[0]] = u64::from_le_bytes(bytes);
        region.write(offset, &new.to_le_bytes()[..size], None)
    }

    fn store(&self, access: &Access, machine: &mut Machine<'_>) -> Result<()> {
        let (address, size, len) = self.resolve(access, true, machine)?;
        let mut bytes = [0; 24];
        for (at, &slot) in access.values.iter().enumerate() {
            bytes[at * size..][..8].copy_from_slice(&self.slots[slot].to_le_bytes());
        }
        let memory = match access.space {
            Space::Global => &mut *machine.global,
            Space::Shared => &mut machine.shared,
            Space::Param => bail!(IllegalAddress, "a kernel cannot write its parameters"),
        };
        let (region, offset) = memory.locate(address, len as u64)?;
        region.write(
            offset,
            &bytes[..len],
            Some(Accessor { clock: machine.clock, thread: self.index, non_coherent: access.non_coherent }),
        )
    }
}
