//! A device that is being judged, and the settings that must not change its results.

use std::{
    fmt,
    panic::{self, AssertUnwindSafe},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{case::Case, expect, observe::Observation, reference::Reference, watch::Watched};
use crate::{
    backend::{Backend, DeviceInfo, DeviceKind, Executor},
    backends,
    device::Device,
    error::Result,
    plan::gpu::Limits,
};

/// Far below WebGPU's least, so that small tensors are split as large ones would be.
const SMALL_WINDOW: usize = 64 << 10;
const FEW_GROUPS: u32 = 3;

/// How a device is driven. What does not apply to a backend is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setting {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    small_limits: bool,
    /// Even on a software driver.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    gpu_kernels: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<std::num::NonZeroU8>,
}

impl Setting {
    const THREADS: [u8; 2] = [1, 3];

    /// A watched stand-in for `device`.
    pub fn apply(self, device: &Device) -> Result<Device> {
        Ok(self.watch(device)?.device)
    }

    pub(super) fn watch(self, device: &Device) -> Result<Watched> {
        if let (Some(threads), Backend::Cpu) = (self.threads, device.backend()) {
            let executor = backends::cpu::with_threads(threads.get().into())?;
            return Ok(Watched::new(&Device::from_executor(device.info().clone(), Box::new(executor)), None));
        }
        let held = |own: Limits| {
            let small = Limits { window_bytes: SMALL_WINDOW, window_alignment: 256, groups: FEW_GROUPS, ..own };
            Limits { gpu_shaped: own.gpu_shaped || self.gpu_kernels, ..if self.small_limits { small } else { own } }
        };
        Ok(Watched::new(device, device.executing(|executor| executor.limits()).map(held)))
    }
}

/// Prints nothing for the device's own setting.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let threads = self.threads.map(|threads| format!("{threads} threads"));
        let parts = [
            self.small_limits.then_some("small limits"),
            self.gpu_kernels.then_some("a GPU's kernels"),
            threads.as_deref(),
        ];
        match parts.into_iter().flatten().collect::<Vec<_>>().join(" and ") {
            parts if parts.is_empty() => Ok(()),
            parts => write!(f, "with {parts}, "),
        }
    }
}

pub(super) enum Verdict {
    Passed,
    /// The case needs more than the device has.
    Skipped(String),
    Failed(Flaw),
}

pub(super) struct Flaw {
    pub setting: Setting,
    /// The value that is wrong.
    pub value: Option<String>,
    pub message: String,
}

#[derive(Clone)]
pub(super) struct Subject {
    device: Device,
    is_reference: bool,
    #[cfg(test)]
    pub kernels: std::sync::Arc<parking_lot::Mutex<std::collections::HashSet<crate::plan::gpu::Kernel>>>,
}

impl Subject {
    pub(super) fn new(info: &DeviceInfo, executor: Box<dyn Executor>) -> Self {
        let device = Device::from_executor(info.clone(), executor);
        device.set_cache_limit(Some(64 << 20));
        Self {
            device,
            is_reference: false,
            #[cfg(test)]
            kernels: Default::default(),
        }
    }

    pub(super) fn reference() -> Self {
        let (name, driver) = ("reference".into(), "one scalar at a time".into());
        let info = DeviceInfo { backend: Backend::Cpu, index: 0, name, kind: DeviceKind::Cpu, driver };
        Self { is_reference: true, ..Self::new(&info, Box::new(Reference)) }
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    /// Also tells whether small limits would have split anything.
    pub(super) fn observe(&self, case: &Case, folder: &Path, setting: Setting) -> (Observation, bool) {
        let observe = || {
            let watched = setting.watch(&self.device)?;
            let found = Observation::of(case, folder, &watched, self.is_reference);
            let log = watched.log.lock();
            #[cfg(test)]
            self.kernels.lock().extend(log.kernels.iter().cloned());
            Ok((found, log.widest_window > SMALL_WINDOW / 2 || log.most_groups > FEW_GROUPS))
        };
        let fault = match panic::catch_unwind(AssertUnwindSafe(observe)) {
            Ok(Ok(observed)) => return observed,
            Ok(Err::<_, crate::Error>(why)) => why.to_string(),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                format!("the library panicked: {}", text.unwrap_or("no message"))
            }
        };
        (Observation::failed(fault), false)
    }

    /// Runs a case in every setting that could matter, and gives the digest of the first run too.
    pub(super) fn judge(&self, case: &Case, folder: &Path, want: Option<&Observation>) -> (Verdict, [u8; 32]) {
        let limits = self.device.executing(|executor| executor.limits());
        let mut settings = vec![Setting::default()];
        match limits {
            _ if case.is_huge => {}
            Some(limits) if !limits.gpu_shaped && !case.has_one_shape => {
                settings.push(Setting { gpu_kernels: true, ..settings[0] })
            }
            Some(_) => {}
            None => settings.extend(
                Setting::THREADS.map(|threads| Setting { threads: threads.try_into().ok(), ..Setting::default() }),
            ),
        }
        settings.extend(case.setting.filter(|setting| !settings.contains(setting)));
        let (mut digest, mut next) = (None, 0);
        while let Some(&setting) = settings.get(next) {
            let (found, would_split) = self.observe(case, folder, setting);
            let digest = *digest.get_or_insert_with(|| found.digest());
            match verdict(case, &found, want, setting) {
                Verdict::Passed => {}
                other => return (other, digest),
            }
            if would_split && !setting.small_limits && !case.is_huge {
                settings.push(Setting { small_limits: true, ..setting });
            }
            next += 1;
        }
        (Verdict::Passed, digest.unwrap_or_default())
    }
}

pub(super) fn verdict(case: &Case, found: &Observation, want: Option<&Observation>, setting: Setting) -> Verdict {
    let unmet = expect::unmet(case, found);
    if let Some(error) = found.error.as_ref().filter(|error| matches!(&error.failure.kind[..], "limit" | "memory"))
        && want.map_or(unmet.is_some(), |want| want.ending() != found.ending())
    {
        match setting.small_limits {
            false => return Verdict::Skipped(error.failure.message.clone()),
            // The one thing that cannot be split has already run under the device's own limits.
            true if error.failure.message.contains("the entries index") => return Verdict::Passed,
            true => {}
        }
    }
    let difference = || want.and_then(|want| found.differs_from(want));
    match found.fault.clone().map(|fault| (None, fault)).or_else(difference).or(unmet.map(|unmet| (None, unmet))) {
        Some((value, message)) => {
            Verdict::Failed(Flaw { setting, value: value.map(String::from), message: format!("{setting}{message}") })
        }
        None => Verdict::Passed,
    }
}
