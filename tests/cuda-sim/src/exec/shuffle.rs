//! `shfl.sync`: the lanes of a warp exchange registers.

use super::{
    Blamed, WARP,
    thread::{State, Thread},
};
use crate::{
    fault::fault,
    ptx::{Kernel, Op, Shuffle, ShuffleMode},
};

/// Completes each shuffle whose members have all arrived. If lanes wait and none can go on, that is a fault.
pub(super) fn exchange(warp: &mut [Thread], kernel: &Kernel) -> Blamed<()> {
    let mut results = Vec::new();
    let mut stuck = None;
    for (lane, thread) in warp.iter().enumerate() {
        let (State::AtShuffle, Op::Shuffle(shuffle)) = (thread.state, &kernel.code[thread.last].op) else { continue };
        let members = thread.slots[shuffle.members] as u32;
        let is_member = |lane: usize| members >> lane & 1 == 1;
        let has_arrived = |lane: usize| {
            warp.get(lane)
                .is_some_and(|other| other.last == thread.last && other.slots[shuffle.members] as u32 == members)
        };
        let source = source_lane(shuffle, lane, &thread.slots);
        if let Some(absent) = [lane, source.unwrap_or(lane)].into_iter().find(|&lane| !is_member(lane)) {
            return Err((
                thread.index,
                fault!(LaunchFailed, "shuffle with absent lane {absent}, which mask {members:#x} leaves out"),
            ));
        }
        match (0..WARP).find(|&lane| is_member(lane) && !has_arrived(lane)) {
            Some(absent) => stuck = Some((thread.index, absent)),
            None => results.push((lane, shuffle, warp[source.unwrap_or(lane)].slots[shuffle.value], source.is_some())),
        }
    }
    if let (Some((thread, absent)), true) = (stuck, results.is_empty()) {
        return Err((thread, fault!(LaunchFailed, "shuffle with absent lane {absent}, which its mask names")));
    }
    for (lane, shuffle, value, in_range) in results {
        warp[lane].slots[shuffle.dst] = value;
        if let Some(slot) = shuffle.in_range {
            warp[lane].slots[slot] = in_range.into();
        }
        warp[lane].state = State::Ready;
    }
    Ok(())
}

/// The lane to read from, or `None` if that is outside the segment, in which case the lane keeps its own value.
fn source_lane(shuffle: &Shuffle, lane: usize, slots: &[u64]) -> Option<usize> {
    let field = |slot: usize, shift: u32| (slots[slot] >> shift) as isize & 31;
    let (lane, operand, segment) = (lane as isize, field(shuffle.lane, 0), field(shuffle.clamp, 8));
    let bound = lane & segment | field(shuffle.clamp, 0) & !segment;
    let source = match shuffle.mode {
        ShuffleMode::Up => return (lane - operand >= bound).then(|| (lane - operand) as usize),
        ShuffleMode::Down => lane + operand,
        ShuffleMode::Butterfly => lane ^ operand,
        ShuffleMode::Index => lane & segment | operand & !segment,
    };
    (source <= bound).then_some(source as usize)
}
