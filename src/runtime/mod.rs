//! Open devices and what they keep: the allocator and the profiler. Tensors run all their ops through a [`Device`].

pub(crate) mod allocator;
mod device;
pub(crate) mod profiler;

pub use self::{allocator::MemoryStats, device::Device};
