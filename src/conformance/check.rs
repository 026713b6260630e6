//! A user's own function, over every layout and device.

use std::{borrow::Borrow, fmt};

use super::{
    sample::{Arrangement, Placement},
    snapshot::Snapshot,
    subject::{Setting, catching},
};
use crate::{
    backends::Backend,
    base::{
        error::{ErrorKind, Result, bail},
        host,
    },
    observe::call::named,
    runtime::Device,
    tensor::Tensor,
};

/// What [`check`] found. It prints each difference, and the devices that it ran on.
#[derive(Clone, Debug)]
#[must_use = "a check does not fail by itself; look at `is_ok`"]
pub struct Findings {
    devices: Vec<Device>,
    skipped: Vec<String>,
    runs: usize,
    differences: Vec<Difference>,
}

/// What a checked function gives: a tensor, a pair, an array or a `Vec` of them, or `()` if it only writes to its
/// inputs.
#[allow(private_bounds, reason = "it is sealed")]
pub trait Outputs: sealed::Outputs {}

impl<T: sealed::Outputs> Outputs for T {}

mod sealed {
    use crate::Tensor;

    pub(crate) trait Outputs {
        fn tensors(self) -> Vec<Tensor>;
    }

    macro_rules! outputs {
        ($([$($generics:tt)*] $type:ty: $tensors:expr;)+) => {$(
            impl<$($generics)*> Outputs for $type {
                fn tensors(self) -> Vec<Tensor> {
                    let tensors: fn(Self) -> Vec<Tensor> = $tensors;
                    tensors(self)
                }
            }
        )+};
    }
    outputs! {
        [] Tensor: |tensor| vec![tensor];
        [] (Tensor, Tensor): |(first, second)| vec![first, second];
        [] Vec<Tensor>: |tensors| tensors;
        [const N: usize] [Tensor; N]: Vec::from;
        [] (): |()| Vec::new();
    }
}

/// One run whose result was not that of contiguous inputs on the CPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// Where it ran.
    pub device: Device,
    /// How each input lay, such as `transposed` or `contiguous+1`, which starts one element into its storage.
    pub layouts: Vec<String>,
    /// What was wrong: the first element that differs, an error, or a write to where nothing may be written.
    pub message: String,
}

impl Findings {
    /// Whether no run differed.
    pub fn is_ok(&self) -> bool {
        self.differences.is_empty()
    }

    /// The runs that differed.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    /// What did not run, and why: backends with no device or no kernel body, and expanded inputs that the function does
    /// not take.
    pub fn skipped(&self) -> impl ExactSizeIterator<Item = &str> {
        self.skipped.iter().map(String::as_str)
    }

    /// The devices that took part.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices: Vec<_> = self.devices.iter().map(Device::to_string).collect();
        let only = if devices.len() == 1 { "only " } else { "" };
        write!(f, "{} of {} runs differ, on {only}{}", self.differences.len(), self.runs, devices.join(", "))?;
        self.skipped.iter().try_for_each(|why| write!(f, "\nskipped {why}"))?;
        self.differences.iter().try_for_each(|difference| write!(f, "\n{difference}"))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with [{}]: {}", self.device, self.layouts.join(", "), self.message)
    }
}

/// Runs `function` on copies of `inputs` in many layouts, on every device of this machine, and compares the bits
/// of its result and of the inputs afterwards with those from contiguous inputs on the CPU.
///
/// The inputs are transposed, permuted, stepped, reversed, padded and misaligned, all together and one at a time.
/// They are also expanded along their first dimension, and then compared with contiguous inputs that repeat alike.
/// New memory holds NaN and lies between guard bytes.
///
/// A device for which a [`Kernel`](crate::kernel::Kernel) has no body is skipped. If that is the CPU, the first device
/// that has one gives the bits to compare with.
///
/// The copies lie on a stand-in for the device, each in a storage of its own. Any other tensor that `function` needs
/// must be made on `inputs[0].device()`, or moved there with [`Tensor::to_device`].
///
/// ```
/// use lockstride::{Backend, DType, Device, Generator, Tensor, conformance};
///
/// let x = Tensor::rand([3, 4], DType::F32, &mut Generator::new(1), &Device::new(Backend::Cpu)?)?;
///
/// let findings = conformance::check(&[&x], |inputs| inputs[0].reshape(-1)?.cumsum(0))?;
/// assert!(findings.is_ok(), "{findings}");
///
/// // This one ignores the strides.
/// let findings = conformance::check(&[&x], |inputs| inputs[0].as_strided(12, 1, 0)?.cumsum(0))?;
/// assert!(findings.differences().iter().any(|difference| difference.layouts == ["transposed"]));
/// # Ok::<(), lockstride::Error>(())
/// ```
///
/// # Errors
/// That of `function` on contiguous inputs on the CPU. Anywhere else, an error or a panic is a difference.
/// [`MissingBody`](crate::ErrorKind::MissingBody) if no device could take part.
pub fn check<T: Outputs>(
    inputs: &[impl Borrow<Tensor>],
    function: impl FnMut(&[Tensor]) -> Result<T>,
) -> Result<Findings> {
    let (mut devices, mut absent) = (Vec::new(), Vec::new());
    for &backend in Backend::ALL {
        let found = Device::list(backend).map_or_else(
            |why| vec![Err(why)],
            |found| found.iter().map(|info| Device::with_index(backend, info.index)).collect(),
        );
        for device in found {
            match device {
                Ok(device) => devices.push(device),
                Err(why) => absent.push(format!("{backend}: {}", why.message())),
            }
        }
    }
    let mut findings = check_on(&devices, inputs, function)?;
    findings.skipped.extend(absent);
    Ok(findings)
}

/// As [`check`], on the given devices.
///
/// # Errors
/// As for [`check`], and [`Argument`](crate::ErrorKind::Argument) if there is no device or no input.
pub fn check_on<T: Outputs>(
    devices: &[Device],
    inputs: &[impl Borrow<Tensor>],
    mut function: impl FnMut(&[Tensor]) -> Result<T>,
) -> Result<Findings> {
    let inputs = named("conformance::check", || {
        if devices.is_empty() || inputs.is_empty() {
            bail!(Argument, "{} devices and {} inputs leave nothing to check", devices.len(), inputs.len());
        }
        inputs.iter().map(|input| Snapshot::as_read(input.borrow())).collect::<Result<Vec<_>>>()
    })?;
    let (cpu, plain) = (Device::new(Backend::Cpu)?, vec![Placement::default(); inputs.len()]);
    let mut findings = Findings { devices: Vec::new(), skipped: Vec::new(), runs: 0, differences: Vec::new() };
    let (mut standard, mut missing) = (None, None);
    for (at, device) in [&cpu].into_iter().chain(devices).enumerate() {
        // Once there is a baseline, any other failure comes again below, as a difference.
        let mut run = || Run::of(device, &inputs, &plain, &mut function);
        match if standard.is_none() { Ok(run()) } else { catching(run) } {
            Ok(Err(why)) if why.kind() == ErrorKind::MissingBody => {
                findings.skipped.extend((at > 0).then(|| format!("{device}: {}", why.message())));
                missing = Some(why);
                continue;
            }
            Ok(run) if standard.is_none() => standard = Some((device, run?)),
            _ => {}
        }
        findings.devices.extend((at > 0).then(|| device.clone()));
    }
    let ((standard, baseline), devices) = match (standard, missing) {
        (Some(standard), _) if !findings.devices.is_empty() => (standard, findings.devices.clone()),
        (_, missing) => return Err(missing.expect("a device takes part unless it has no body")),
    };

    for placements in variations(&inputs) {
        let layouts: Vec<_> = placements.iter().map(Placement::to_string).collect();
        let mut run = |device: &Device, inputs: &[Snapshot], placements: &[Placement]| {
            let ran = catching(|| Run::of(device, inputs, placements, &mut function));
            ran.map_err(|panic| (None, format!("it panics: {panic}")))?
                .map_err(|why| (Some(why.kind()), format!("it fails: {why}")))
        };
        let mut repeating = None;
        if placements.iter().any(|placement| placement.arrangement == Arrangement::Expanded) {
            let expanded = |(input, &placement)| Snapshot::of(&placed(input, placement, &cpu)?);
            let repeated = inputs.iter().zip(&placements).map(expanded).collect::<Result<Vec<_>>>()?;
            // Values that repeat may be no input for it, and nothing can write to an expanded input.
            match (run(standard, &repeated, &plain), run(standard, &inputs, &placements)) {
                (Err((_, why)), _) | (_, Err((Some(ErrorKind::Overlap), why))) => {
                    findings.skipped.push(format!("[{}]: {why}", layouts.join(", ")));
                    continue;
                }
                (Ok(run), _) => repeating = Some(run),
            }
        }
        for device in &devices {
            let ran = run(device, &inputs, &placements);
            let message =
                ran.map_or_else(|(_, why)| Some(why), |run| run.differs_from(repeating.as_ref().unwrap_or(&baseline)));
            findings.runs += 1;
            findings.differences.extend(message.map(|message| Difference {
                device: device.clone(),
                layouts: layouts.clone(),
                message,
            }));
        }
    }
    Ok(findings)
}

/// A placement for each input.
fn variations(inputs: &[Snapshot]) -> Vec<Vec<Placement>> {
    let smallest = inputs.iter().map(|input| input.dtype.size()).min().unwrap_or(16);
    let misaligned = (1..16 / smallest).map(|offset| Arrangement::Contiguous.at(offset));
    let mut all = Vec::new();
    for placement in Arrangement::ALL.map(|arrangement| arrangement.at(0)).into_iter().chain(misaligned) {
        let only =
            |which| (0..inputs.len()).map(|at| if at == which { placement } else { Placement::default() }).collect();
        for variation in [vec![placement; inputs.len()]].into_iter().chain((0..inputs.len()).map(only)) {
            if !all.contains(&variation) {
                all.push(variation);
            }
        }
    }
    all
}

fn placed(input: &Snapshot, placement: Placement, device: &Device) -> Result<Tensor> {
    placement.tensor(input.layout.shape(), input.dtype, device, |count| {
        let mut values = host::with_capacity(count)?;
        values.extend(input.elements().take(count));
        Ok(values)
    })
}

struct Run {
    results: Vec<Snapshot>,
    inputs: Vec<Snapshot>,
    stray_write: Option<String>,
}

impl Run {
    fn of<T: Outputs>(
        device: &Device,
        inputs: &[Snapshot],
        placements: &[Placement],
        function: &mut impl FnMut(&[Tensor]) -> Result<T>,
    ) -> Result<Self> {
        let watched = Setting::default().watch(device)?;
        let tensors =
            inputs.iter().zip(placements).map(|(input, &placement)| placed(input, placement, &watched.device));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let snapshots = |tensors: &[Tensor]| tensors.iter().map(Snapshot::of).collect::<Result<Vec<_>>>();
        let (before, results) = (snapshots(&tensors)?, snapshots(&function(&tensors)?.tensors())?);
        let (inputs, mut stray_write) = (snapshots(&tensors)?, watched.stray_write()?);
        for (number, (after, before)) in inputs.iter().zip(before).enumerate() {
            let change = after.differs_in_storage(&before.with_elements_of(after));
            stray_write = stray_write
                .or(change.map(|change| format!("input {number} was written to between its elements: {change}")));
        }
        Ok(Self { results, inputs, stray_write })
    }

    fn differs_from(&self, want: &Self) -> Option<String> {
        if self.results.len() != want.results.len() {
            return Some(format!("it gives {} results, not {}", self.results.len(), want.results.len()));
        }
        let first = |what: &str, got: &[Snapshot], want: &[Snapshot]| {
            let mut pairs = got.iter().zip(want).enumerate();
            pairs.find_map(|(number, (got, want))| Some(format!("{what} {number}: {}", got.differs_in_value(want)?)))
        };
        (first("result", &self.results, &want.results))
            .or_else(|| first("afterwards, input", &self.inputs, &want.inputs))
            .or(self.stray_write.clone())
    }
}
