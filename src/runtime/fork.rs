//! Prepares the open devices for a `fork`, so that the child inherits no lock that another thread holds, and no op half
//! done. The CPU device then works in the child, and a GPU device refuses every call.

use std::{any::Any, cell::Cell, sync::Once};

use super::open::{OPENED, OPENING};
use crate::{backends::Backend, base::process, observe::call};

thread_local! {
    /// The guards that the forking thread holds from just before the fork until just after it.
    static HELD: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
}

/// Registers the handlers, before the first backend starts.
pub(super) fn watch() {
    static REGISTERED: Once = Once::new();
    // SAFETY: the handlers last as long as the library, and do not unwind.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(Some(prepare), Some(release), Some(release_in_child)) });
}

/// Waits for the op that the CPU is running. It takes no GPU's lock, since that driver's own handler may have run already
/// and be holding up the calls made under it.
extern "C" fn prepare() {
    // The device is waiting for a kernel's body, so waiting for the device would never end.
    if call::is_in_kernel() {
        return;
    }
    let opening = OPENING[Backend::Cpu as usize].lock();
    let cpu = OPENED.lock().iter().copied().find(|device| device.backend() == Backend::Cpu);
    let running = cpu.map(|device| device.0.executor.lock_for_fork());
    let opened = OPENED.lock();
    let allocators: Vec<_> = opened.iter().map(|&device| device.0.allocator.lock_for_fork()).collect();
    let _ = HELD.try_with(|held| held.set(Some(Box::new((allocators, opened, running, opening)))));
}

extern "C" fn release() {
    let _ = HELD.try_with(Cell::take);
}

extern "C" fn release_in_child() {
    process::note_fork();
    release();
}
