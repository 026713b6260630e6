//! Lets the submitted work end before the process does.
//!
//! A driver's exit handlers free state that its own threads may still be using. lavapipe compiles a shader on its queue's
//! thread, and crashes there if LLVM is torn down meanwhile.

use std::{sync::mpsc, time::Duration};

use super::faults::Faults;
use crate::base::{process::PerProcess, sync::Mutex};

/// How long an ending process waits for its devices.
const PATIENCE: Duration = Duration::from_secs(30);

static OPEN: PerProcess<Mutex<Vec<Faults>>> = PerProcess::new(Mutex::default);

/// Has the device shut down when this process ends. Handlers run in reverse order, so call it once the driver has run a
/// kernel and registered its own.
pub(super) fn watch(device: &Faults) {
    OPEN.get().lock().push(device.clone());
    // SAFETY: the handler lasts as long as the library, and does not unwind.
    unsafe { libc::atexit(shut_down) };
}

extern "C" fn shut_down() {
    let (devices, (done, ended)) = (std::mem::take(&mut *OPEN.get().lock()), mpsc::channel::<()>());
    if devices.is_empty() {
        return;
    }
    // This thread's thread-local values are gone, and wgpu needs some.
    let _ = std::thread::Builder::new().spawn(move || {
        devices.iter().for_each(Faults::shut_down);
        std::mem::forget(devices);
        drop(done);
    });
    let _ = ended.recv_timeout(PATIENCE);
}
