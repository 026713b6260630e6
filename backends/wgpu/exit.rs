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
    let devices = std::mem::take(&mut *OPEN.get().lock());
    if !devices.is_empty() {
        // This thread's thread-local values are gone, and wgpu needs some.
        on_a_new_thread(move || {
            devices.iter().for_each(Faults::shut_down);
            std::mem::forget(devices);
        });
    }
}

/// Runs `work` for at most [`PATIENCE`], and then waits for its thread to end too. An ending thread frees its OpenGL state,
/// which the driver's own exit handler would otherwise free at the same time.
fn on_a_new_thread(work: impl FnOnce() + Send + 'static) {
    let (done, ended) = mpsc::channel::<()>();
    let thread = std::thread::Builder::new().spawn(move || {
        work();
        drop(done);
    });
    if let (Ok(thread), Err(mpsc::RecvTimeoutError::Disconnected)) = (thread, ended.recv_timeout(PATIENCE)) {
        let _ = thread.join();
    }
}

#[test]
fn the_thread_has_freed_its_state_before_the_process_goes_on() {
    struct Slow(std::cell::Cell<Option<mpsc::Sender<()>>>);
    impl Drop for Slow {
        fn drop(&mut self) {
            std::thread::sleep(Duration::from_millis(100));
            self.0.take().unwrap().send(()).unwrap();
        }
    }
    thread_local!(static STATE: Slow = const { Slow(std::cell::Cell::new(None)) });

    let (freed, heard) = mpsc::channel();
    on_a_new_thread(move || STATE.with(|state| state.0.set(Some(freed))));
    assert_eq!(heard.try_recv(), Ok(()));
}
