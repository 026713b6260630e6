//! Turns wgpu's errors, which panic by default, into ours.

use std::sync::{Arc, OnceLock};

use crate::base::error::{Error, Result, bail};

/// Catches one device's errors, and tracks whether it is lost.
#[derive(Clone)]
pub(super) struct Faults {
    device: wgpu::Device,
    /// Why the device was lost, once it is. Submitting and polling still succeed on a lost device, so nothing else
    /// shows it.
    lost: Arc<OnceLock<String>>,
}

impl Faults {
    pub(super) fn watch(device: &wgpu::Device) -> Self {
        let lost = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (Arc::clone(&lost), Arc::clone(&lost));
        device.set_device_lost_callback(move |reason, message| drop(on_loss.set(format!("{reason:?}: {message}"))));
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(error.to_string()))));
        Self { device: device.clone(), lost }
    }

    /// Runs `calls`, and fails if any of them did.
    pub(super) fn catch<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_alive()?;
        let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = calls();
        // Every scope must be popped. Running out of memory comes first, since it causes the others.
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        self.check_alive()?;
        match errors.first() {
            None => result,
            Some(wgpu::Error::OutOfMemory { .. }) => bail!(OutOfMemory, "the wgpu device is out of memory"),
            Some(error) => bail!(Driver, "wgpu: {error}"),
        }
    }

    /// Makes every later call fail.
    pub(super) fn give_up(&self, why: &Error) {
        let _ = self.lost.set(format!("queued work could not be submitted: {}", why.message()));
    }

    pub(super) fn check_alive(&self) -> Result<()> {
        match self.lost.get() {
            Some(why) => bail!(Driver, "the wgpu device was lost ({why})"),
            None => Ok(()),
        }
    }
}
