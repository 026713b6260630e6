//! Turns wgpu's errors, which panic by default, into ours. Every call of wgpu that can fail or block goes through here.

use std::sync::{Arc, OnceLock};

use super::gate::{Gate, Owned};
use crate::base::error::{Error, Result, bail, error};

/// Catches one device's errors, and tracks whether it is lost.
#[derive(Clone)]
pub(super) struct Faults {
    device: wgpu::Device,
    gate: Arc<Gate>,
    /// Why the device was lost, once it is. Submitting still succeeds on a lost device, so nothing else shows it.
    lost: Arc<OnceLock<String>>,
}

impl Faults {
    pub(super) fn new(device: &wgpu::Device) -> Self {
        Self { device: device.clone(), gate: Arc::new(Gate::new()), lost: Arc::default() }
    }

    /// Takes over the device's callbacks. An application's device keeps its own, and its loss shows at the next read.
    pub(super) fn set_callbacks(&self) {
        let (on_loss, on_error) = (Arc::clone(&self.lost), Arc::clone(&self.lost));
        self.device
            .set_device_lost_callback(move |reason, message| drop(on_loss.set(format!("{reason:?}: {message}"))));
        self.device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(error.to_string()))));
    }

    /// Wraps a wgpu object that will leave the backend, so that any thread may drop it.
    pub(super) fn own<T: Send>(&self, object: T) -> Owned<T> {
        Owned::new(object, &self.gate)
    }

    /// Frees the buffers that have been dropped in a browser. No command that is yet to be submitted may use them.
    pub(super) fn destroy_retired(&self) {
        self.gate.retired.lock().drain(..).for_each(|buffer| buffer.destroy());
    }

    /// Runs `calls`, and fails if any of them did. It must not be nested.
    pub(super) fn catch<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.gate.pass(|| self.catch_here(calls))
    }

    /// Runs `work`, whose threads each call [`catch_here`](Self::catch_here). It must not be nested either.
    pub(super) fn admit<T>(&self, work: impl FnOnce() -> T) -> T {
        self.gate.pass(work)
    }

    /// As [`catch`](Self::catch), inside [`admit`](Self::admit). wgpu gives each thread its own errors.
    pub(super) fn catch_here<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_alive()?;
        if super::IN_A_BROWSER {
            // A browser reports errors later, to the callback. Work that depends on a failed call is dropped, which the ledger shows.
            return calls();
        }
        let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = calls();
        // Every scope must be popped. Running out of memory comes first, since it causes the others.
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        self.check_alive()?;
        match errors.first() {
            None => result,
            Some(wgpu::Error::OutOfMemory { .. }) => Err(out_of_memory()),
            Some(error) => bail!(Driver, "wgpu: {error}"),
        }
    }

    /// As [`catch`](Self::catch), for calls that make the driver allocate. OpenGL reports a failed allocation only when
    /// asked, wgpu never asks, and the buffer then reads as zeros.
    pub(super) fn catch_allocating<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        self.catch(|| Some(calls()).filter(|_| !gl_ran_out_of_memory(&self.device)).ok_or_else(out_of_memory))
    }

    /// Makes every later call fail, and gives the error that they will get.
    pub(super) fn give_up(&self, why: impl ToString) -> Error {
        lost(self.lost.get_or_init(|| why.to_string()))
    }

    pub(super) fn check_alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |why| Err(lost(why)))
    }

    /// Waits for the submitted work, and refuses all later calls.
    #[cfg(unix)]
    pub(super) fn shut_down(&self) {
        self.gate.pass(|| {
            if self.lost.set("the process is ending".into()).is_ok() {
                while let Err(wgpu::PollError::Timeout) = self.device.poll(wgpu::PollType::wait_indefinitely()) {}
            }
        });
    }
}

fn lost(why: &str) -> Error {
    error!(Driver, "the wgpu device was lost ({why})")
}

fn out_of_memory() -> Error {
    error!(OutOfMemory, "the wgpu device is out of memory")
}

#[cfg(any(windows, target_os = "linux", target_os = "android"))]
fn gl_ran_out_of_memory(device: &wgpu::Device) -> bool {
    use glow::HasContext;

    // SAFETY: nothing of the device is destroyed.
    let Some(device) = (unsafe { device.as_hal::<wgpu::hal::api::Gles>() }) else { return false };
    let gl = device.context().lock();
    // SAFETY: the lock has made the context current. Each call clears one of the few kinds of error that are pending.
    let errors = (0..8).map(|_| unsafe { gl.get_error() }).take_while(|&error| error != glow::NO_ERROR);
    errors.filter(|&error| error == glow::OUT_OF_MEMORY).count() > 0
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android")))]
fn gl_ran_out_of_memory(_: &wgpu::Device) -> bool {
    false
}
