//! Runs a launch, for `Gpu`. Blocks run one at a time, and each thread runs until it must wait for others, both in an
//! order that the seed decides. So a kernel that assumes that a warp runs in lockstep fails.

mod shuffle;
mod thread;
mod traffic;

use self::thread::{Machine, State, Thread};
pub(crate) use self::traffic::Traffic;
use crate::{
    fault::{Fault, Result, fault},
    gpu::Launch,
    memory::{Clock, Memory},
    ptx::Kernel,
};

const WARP: usize = 32;

pub(crate) fn run(
    kernel: &Kernel,
    launch: &Launch,
    global: &mut Memory,
    clock: &mut Clock,
    random: &mut fastrand::Rng,
    mut traffic: Option<&mut Traffic>,
) -> Result<()> {
    let count = |sizes: [u32; 3]| sizes.iter().map(|&size| u64::from(size)).product::<u64>();
    let mut threads: Vec<_> = (0..count(launch.block)).map(|index| Thread::new(kernel, index as usize)).collect();
    let mut blocks: Vec<_> = (0..count(launch.grid)).collect();
    random.shuffle(&mut blocks);
    clock.start_launch();
    for block in blocks {
        clock.start_block(block);
        for thread in &mut threads {
            thread.start([
                coordinates(thread.index as u64, launch.block),
                launch.block,
                coordinates(block, launch.grid),
                launch.grid,
            ]);
        }
        let mut machine = Machine {
            kernel,
            params: &launch.params,
            global,
            shared: Memory::shared(&kernel.shared),
            clock,
            traffic: traffic.as_deref_mut(),
        };
        run_block(&mut threads, &mut machine, random).map_err(|(thread, fault)| {
            let text = &kernel.code[threads[thread].last].text;
            fault.at(format_args!("kernel {}, block {block}, thread {thread}, at `{text}`", kernel.name))
        })?;
    }
    Ok(())
}

fn coordinates(index: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|at| at as u32)
}

/// A result whose fault comes with the index of the thread that caused it.
type Blamed<T> = std::result::Result<T, (usize, Fault)>;

fn run_block(threads: &mut [Thread], machine: &mut Machine<'_>, random: &mut fastrand::Rng) -> Blamed<()> {
    let mut order: Vec<_> = (0..threads.len()).collect();
    loop {
        random.shuffle(&mut order);
        for &index in &order {
            threads[index].run(machine).map_err(|fault| (index, fault))?;
        }
        // Every thread now waits or has ended.
        if threads.iter().any(|thread| thread.state == State::AtShuffle) {
            threads.chunks_mut(WARP).try_for_each(|warp| shuffle::exchange(warp, machine.kernel))?;
            continue;
        }
        machine.traffic.iter_mut().for_each(|traffic| traffic.settle(threads));
        let Some(waiting) = threads.iter().find(|thread| thread.state == State::AtBarrier) else { return Ok(()) };
        if let Some(other) = threads.iter().find(|other| other.last != waiting.last) {
            let place = if other.state == State::Ended { "has ended" } else { "waits at another" };
            return Err((waiting.index, fault!(LaunchFailed, "divergent barrier: thread {} {place}", other.index)));
        }
        machine.clock.pass_barrier();
        threads.iter_mut().for_each(|thread| thread.state = State::Ready);
    }
}
