//! A device under test, and the settings in which the matrix runs each case on it. No setting may change a result.

use std::{
    fmt,
    panic::{self, AssertUnwindSafe},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{
    case::{Case, shards::has_sharded_form},
    expect,
    observe::Observation,
    reference::Reference,
    rerun::unblocked,
    watch::Watched,
};
use crate::{
    backends::{
        Backend, DeviceInfo, DeviceKind,
        cpu::{self, Level, Simd},
        executor::Executor,
    },
    base::error::Result,
    plan::gpu::{Limits, SHARED_BYTES},
    runtime::Device,
};

/// A binding limit far below WebGPU's minimum, so that small tensors are split as large ones would be.
const SMALL_WINDOW: usize = 64 << 10;
const FEW_GROUPS: u32 = 3;

/// A configuration in which a case is run. A backend ignores the fields that do not apply to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setting {
    /// Small limits: this many bytes to a binding, few workgroups to a launch, and no subgroup operations.
    #[serde(skip_serializing_if = "Option::is_none")]
    binding: Option<usize>,
    /// Whether to use the kernels for GPUs even on a software driver.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    gpu_kernels: bool,
    /// Whether to use no more shared memory than every WebGPU device has.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    least_shared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<std::num::NonZeroU8>,
    /// The widest instruction set that the CPU may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) simd: Option<Level>,
    /// Each step that can be captured gets its results from a replay.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) replay: bool,
    /// Each step that has a sharded form also runs with this many shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shards: Option<std::num::NonZeroU8>,
}

impl Setting {
    const THREADS: &[u8] = if cfg!(target_family = "wasm") { &[] } else { &[1, 3] };

    pub(super) fn least_gpu() -> Self {
        Self { gpu_kernels: true, least_shared: true, ..Self::default() }
    }

    /// A watched proxy of `device`, in this setting.
    pub fn apply(self, device: &Device) -> Result<Device> {
        Ok(self.watch(device)?.device)
    }

    pub(super) fn watch(self, device: &Device) -> Result<Watched> {
        if device.backend() == Backend::Cpu && (self.threads.is_some() || self.simd.is_some()) {
            let threads = self.threads.map_or(1, |threads| threads.get().into());
            let executor = cpu::open(threads, self.simd.map_or_else(Simd::from_env, |cap| Ok(Simd::up_to(cap)))?)?;
            return Ok(Watched::new(&Device::from_executor(device.info().clone(), executor), None));
        }
        let held = |own: Limits| {
            let small = |bytes: usize| {
                let window_bytes = bytes.clamp(SMALL_WINDOW, own.window_bytes) & !255;
                Limits { window_bytes, window_alignment: 256, groups: FEW_GROUPS, has_subgroups: false, ..own }
            };
            let shared_bytes = if self.least_shared { SHARED_BYTES } else { own.shared_bytes };
            Limits { gpu_shaped: own.gpu_shaped || self.gpu_kernels, shared_bytes, ..self.binding.map_or(own, small) }
        };
        Ok(Watched::new(device, device.target().limits().map(held)))
    }
}

/// Prints nothing for the device's own setting.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let threads = self.threads.map(|threads| format!("{threads} threads"));
        let simd = self.simd.map(|level| format!("{level} instructions"));
        let shards = self.shards.map(|shards| format!("{shards} shards"));
        let parts = [
            self.binding.map(|_| "small limits"),
            self.gpu_kernels.then_some("a GPU's kernels"),
            self.least_shared.then_some("little shared memory"),
            threads.as_deref(),
            simd.as_deref(),
            self.replay.then_some("replays"),
            shards.as_deref(),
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
}

impl Subject {
    pub(super) fn new(info: &DeviceInfo, executor: Executor) -> Self {
        let device = Device::from_executor(info.clone(), executor);
        device.set_cache_limit(Some(64 << 20));
        Self::on(device)
    }

    pub(super) fn on(device: Device) -> Self {
        Self { device, is_reference: false }
    }

    pub(super) fn reference() -> Self {
        let (name, driver) = ("reference".into(), "one scalar at a time".into());
        let info =
            DeviceInfo { backend: Backend::Cpu, index: 0, name, kind: DeviceKind::Cpu, driver, is_simulated: false };
        Self { is_reference: true, ..Self::new(&info, Executor::Host(Box::new(Reference))) }
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    /// Runs a case in one setting. If small limits would have split any work, it also returns the smallest binding that
    /// the case can run with.
    pub(super) fn observe(&self, case: &Case, folder: &Path, setting: Setting) -> (Observation, Option<usize>) {
        self.observe_on(&self.device, case, folder, setting)
    }

    /// As [`observe`](Self::observe), on the device or a stand-in for it.
    fn observe_on(
        &self,
        device: &Device,
        case: &Case,
        folder: &Path,
        setting: Setting,
    ) -> (Observation, Option<usize>) {
        let observe = || {
            let watched = setting.watch(device)?;
            let found = Observation::of(case, folder, &watched, self.is_reference, setting);
            let log = watched.log.lock();
            let would_split = log.widest_window > SMALL_WINDOW / 2 || log.most_groups > FEW_GROUPS;
            Ok((found, would_split.then(|| SMALL_WINDOW.max(log.least_binding()))))
        };
        let failed = |fault| (Observation::failed(fault), None);
        match catching(observe) {
            Ok(observed) => observed.unwrap_or_else(|why: crate::Error| failed(why.to_string())),
            Err(panic) => failed(format!("the library panicked: {panic}")),
        }
    }

    /// Whether a case is also replayed. That waits at every step, so a device with a queue replays one case in four.
    fn replays(&self, case: &Case) -> bool {
        !case.is_huge && (lot(case).is_multiple_of(4) || self.device.target().limits().is_none())
    }

    /// The setting in which a case also runs in shards, if it does. That compiles other kernels, so a device with a queue takes one case
    /// in sixteen. A browser has no threads for it.
    fn in_shards(&self, case: &Case) -> Option<Setting> {
        let is_sampled = lot(case) % 16 == 1 || self.device.target().limits().is_none();
        let is_run =
            cfg!(not(target_family = "wasm")) && is_sampled && !case.is_huge && case.steps.iter().any(has_sharded_form);
        is_run.then(|| Setting { shards: [2, 3, 5][lot(case) % 3].try_into().ok(), ..Setting::default() })
    }

    #[cfg(test)]
    pub(super) fn judge(&self, case: &Case, folder: &Path, want: Option<&Observation>) -> (Verdict, [u8; 32]) {
        crate::base::future::complete(self.judge_async(case, folder, want))
    }

    /// Runs a case in every setting that could matter. Returns the verdict, and the digest of the first run.
    pub(super) async fn judge_async(
        &self,
        case: &Case,
        folder: &Path,
        want: Option<&Observation>,
    ) -> (Verdict, [u8; 32]) {
        let limits = self.device.target().limits();
        let mut settings = vec![Setting::default()];
        match limits {
            _ if case.is_huge => {}
            Some(limits) if !limits.gpu_shaped && !case.needs_one_variant => {
                settings.push(Setting { gpu_kernels: true, ..settings[0] })
            }
            Some(_) => {}
            None => {
                let own = Setting::default();
                settings.extend(
                    Setting::THREADS.iter().map(|&threads| Setting { threads: threads.try_into().ok(), ..own }),
                );
                let chosen = Simd::from_env().map_or(Level::Baseline, Simd::level);
                let narrower = Level::ALL.into_iter().filter(|level| *level < chosen && level.is_supported());
                settings.extend(narrower.map(|level| Setting { simd: Some(level), ..own }));
            }
        }
        // It goes before others, so that the last setting stays the one with the tightest limits.
        settings.splice(1..1, self.in_shards(case));
        settings.extend(case.setting.filter(|setting| !settings.contains(setting)));
        let (mut digest, mut next) = (None, 0);
        while let Some(&setting) = settings.get(next) {
            let (found, binding) =
                unblocked(&self.device, |device| self.observe_on(device, case, folder, setting)).await;
            let digest = *digest.get_or_insert_with(|| found.digest());
            match verdict(case, &found, want, setting) {
                Verdict::Passed => {}
                other => return (other, digest),
            }
            if binding.is_some() && setting.binding.is_none() && setting.shards.is_none() && !case.is_huge {
                settings.push(Setting { binding, ..setting });
            }
            // Replay last, under the tightest limits so far, where a step has the most launches.
            if next + 1 == settings.len() && !setting.replay && self.replays(case) {
                settings.push(Setting {
                    replay: true,
                    binding: setting.binding,
                    gpu_kernels: setting.gpu_kernels,
                    ..settings[0]
                });
            }
            next += 1;
        }
        (Verdict::Passed, digest.unwrap_or_default())
    }
}

/// A number that decides in which further settings a case runs.
fn lot(case: &Case) -> usize {
    case.name.bytes().map(usize::from).sum()
}

/// Runs `work`, and turns a panic into an error with its message.
pub(super) fn catching<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        text.unwrap_or("no message").into()
    })
}

pub(super) fn verdict(case: &Case, found: &Observation, want: Option<&Observation>, setting: Setting) -> Verdict {
    let unmet = expect::unmet(case, found);
    // A refusal is a skip only if the case exceeds the device's own limits. Small limits are chosen so that it fits.
    if let Some(why) = found.refusal()
        && (unmet.is_some() && setting.binding.is_none() && found.exceeds_the_device(want))
    {
        return Verdict::Skipped(why.into());
    }
    let difference = || want.and_then(|want| found.differs_from(want));
    match found.fault.clone().map(|fault| (None, fault)).or_else(difference).or(unmet.map(|unmet| (None, unmet))) {
        Some((value, message)) => {
            Verdict::Failed(Flaw { setting, value: value.map(String::from), message: format!("{setting}{message}") })
        }
        None => Verdict::Passed,
    }
}
