//! Manages open devices, and takes an op to its backend. Tensors run all their ops through a [`Device`].
//!
//! ```text
//! op ──plan (cached)──▶ Plan ──submit(buffers, numbers)──▶ the device's queue ──ticket──▶ poll, wait or await
//!                         └──during a capture──▶ Recording ──replay──▶ the device's queue
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `open` | Finding and opening devices |
//! | `device` | An open device, its lock and its settings |
//! | `fork` | Keeping the devices usable, or safely unusable, in a forked child |
//! | `allocator` | The cache of device memory |
//! | `submit` | Planning an op, or finding its plan, and handing it to the executor |
//! | `transfer` | Uploads, reads and waits |
//! | `task` | The future of a public op that waits |
//! | `ticket` | Learning when queued work is done, without blocking |
//! | `checks` | Checks of indices that are reported at the next wait |
//! | `interrupt` | Stopping a long call between its launches |
//! | `capture`, `recording` | Recording the ops of a closure, and replaying them |
//! | `stamps` | Noticing that a storage was written to, for the tensors that gradients need |
//! | `profiler` | Collecting the events of a profile |

pub(crate) mod allocator;
pub(crate) mod capture;
pub(crate) mod checks;
mod device;
#[cfg(unix)]
mod fork;
mod fusion;
mod interrupt;
mod open;
pub(crate) mod profiler;
mod recording;
pub(crate) mod stamps;
mod submit;
mod task;
mod ticket;
mod transfer;

pub(crate) use self::task::named_async;
pub use self::{
    allocator::MemoryStats, checks::defer_checks, device::Device, interrupt::interruptible, recording::Recording,
    ticket::Ticket,
};
