//! Runs a step of a case by capture and replay, for the `replay` setting, so that its results come from the replay
//! alone.

use serde_json::Value;

use super::{
    case::{Failure, Scope},
    watch::POISON,
};
use crate::{
    ErrorKind,
    base::host,
    observe::copies::{self, Report},
};

/// Captures a step, undoes all that it wrote, and replays it. It gives `None` if the step cannot be captured.
pub(super) fn run(scope: &mut Scope<'_>, step: &Value) -> Option<(Result<(), Failure>, Report)> {
    let (outcome, report) = copies::record(|| capture_and_replay(scope, step));
    let refusal = ErrorKind::Capture.to_string();
    (!outcome.as_ref().is_err_and(|failure| failure.kind == refusal)).then_some((outcome, report))
}

fn capture_and_replay(scope: &mut Scope<'_>, step: &Value) -> Result<(), Failure> {
    let (device, target) = (scope.device, scope.written_by(step).map(|tensor| tensor.buffer().clone()));
    let mut before = host::zeroed(target.as_ref().map_or(0, |target| target.bytes()))?;
    target.iter().try_for_each(|target| device.read(target, 0, &mut before))?;

    let mut recording = device.capture(|| Ok(scope.evaluate(step)))?;
    if recording.outputs().is_ok() {
        // Clear any index error of the captured run, so that the replay must find it again.
        let _ = device.synchronize();
        target.iter().try_for_each(|target| device.write(target, 0, &before))?;
        for buffer in recording.own_buffers() {
            device.write(buffer, 0, &POISON.repeat(buffer.bytes().div_ceil(2))[..buffer.bytes()])?;
        }
        // The capture has already reported the step's copies.
        copies::ignore(|| recording.replay().map(drop))?;
        device.synchronize()?;
    }
    let (ran, item) = recording.into_outputs()?;
    scope.keep(step, ran.name, item)
}
