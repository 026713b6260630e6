//! A user's own function, over every layout and device.

use std::fmt;

use super::{
    sample::{Arrangement, Placement},
    snapshot::Snapshot,
    subject::Setting,
};
use crate::{
    backend::Backend,
    copies,
    device::Device,
    error::{ErrorKind, Result},
    host,
    tensor::Tensor,
};

/// What [`check`] found. It prints each difference, and the devices that it ran on.
#[derive(Clone, Debug)]
#[must_use = "a check does not fail by itself; look at `is_ok`"]
pub struct Findings {
    devices: Vec<Device>,
    absent: Vec<String>,
    runs: usize,
    differences: Vec<Difference>,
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
        self.absent.iter().try_for_each(|why| write!(f, "\nnot run on {why}"))?;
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
/// `function` must take every tensor that it needs from its argument, or make it on the device of those.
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
/// That of `function` on contiguous inputs on the CPU. Anywhere else, an error is a difference.
pub fn check(inputs: &[&Tensor], function: impl FnMut(&[Tensor]) -> Result<Tensor>) -> Result<Findings> {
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
    Ok(Findings { absent, ..check_on(&devices, inputs, function)? })
}

/// As [`check`], on the given devices.
///
/// # Errors
/// As for [`check`].
pub fn check_on(
    devices: &[Device],
    inputs: &[&Tensor],
    mut function: impl FnMut(&[Tensor]) -> Result<Tensor>,
) -> Result<Findings> {
    let inputs =
        inputs.iter().map(|input| copies::ignore(|| Snapshot::of(&input.contiguous()?))).collect::<Result<Vec<_>>>()?;
    let (cpu, plain) = (Device::new(Backend::Cpu)?, vec![Placement::default(); inputs.len()]);
    let baseline = Run::of(&cpu, &inputs, &plain, &mut function)?;
    let mut findings = Findings { devices: devices.into(), absent: Vec::new(), runs: 0, differences: Vec::new() };

    for placements in variations(&inputs) {
        let mut repeating = None;
        if placements.iter().any(|placement| placement.arrangement == Arrangement::Expanded) {
            let expanded = |(input, &placement)| Snapshot::of(&placed(input, placement, &cpu)?);
            let inputs = inputs.iter().zip(&placements).map(expanded).collect::<Result<Vec<_>>>()?;
            // Values that repeat may be no input for it.
            let Ok(run) = Run::of(&cpu, &inputs, &plain, &mut function) else { continue };
            repeating = Some(run);
        }
        for device in devices {
            let message = match Run::of(device, &inputs, &placements, &mut function) {
                Ok(run) => run.differs_from(repeating.as_ref().unwrap_or(&baseline)),
                // Nothing can write to an expanded input.
                Err(why) if why.kind() == ErrorKind::Overlap && repeating.is_some() => continue,
                Err(why) => Some(format!("it fails: {why}")),
            };
            findings.runs += 1;
            let layouts = placements.iter().map(Placement::to_string).collect();
            findings.differences.extend(message.map(|message| Difference { device: device.clone(), layouts, message }));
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
    result: Snapshot,
    inputs: Vec<Snapshot>,
    trespass: Option<String>,
}

impl Run {
    fn of(
        device: &Device,
        inputs: &[Snapshot],
        placements: &[Placement],
        function: &mut impl FnMut(&[Tensor]) -> Result<Tensor>,
    ) -> Result<Self> {
        let watched = Setting::default().watch(device)?;
        let tensors =
            inputs.iter().zip(placements).map(|(input, &placement)| placed(input, placement, &watched.device));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let snapshots = || tensors.iter().map(Snapshot::of).collect::<Result<Vec<_>>>();
        let (before, result) = (snapshots()?, Snapshot::of(&function(&tensors)?)?);
        let (inputs, mut trespass) = (snapshots()?, watched.trespass()?);
        for (number, (after, before)) in inputs.iter().zip(before).enumerate() {
            let change = after.differs_in_storage(&before.with_elements_of(after));
            trespass = trespass
                .or(change.map(|change| format!("input {number} was written to between its elements: {change}")));
        }
        Ok(Self { result, inputs, trespass })
    }

    fn differs_from(&self, want: &Self) -> Option<String> {
        let input = |(number, (got, want)): (usize, (&Snapshot, _))| {
            Some(format!("input {number} afterwards: {}", got.differs_in_value(want)?))
        };
        let result = self.result.differs_in_value(&want.result).map(|why| format!("the result: {why}"));
        result.or_else(|| self.inputs.iter().zip(&want.inputs).enumerate().find_map(input)).or(self.trespass.clone())
    }
}
