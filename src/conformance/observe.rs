//! Runs a case on one device and records all that it did, and compares two such observations.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::{
    case::{Case, Failure, Item, Located, Scope},
    replay,
    snapshot::Snapshot,
    subject::Setting,
    watch::Watched,
};
use crate::{
    base::error::Result,
    observe::copies::{self, Reason},
    tensor::Tensor,
};

/// A shown value of up to this many elements is also read with `to_vec`, as a user would read it.
const MOST_READ: usize = 1 << 17;

/// A dense value at the end of a case.
pub(super) struct Value {
    pub name: String,
    /// The first value that shares its storage.
    pub owner: String,
    pub snapshot: Snapshot,
}

#[derive(Default)]
pub(super) struct Observation {
    /// Every dense value. Inputs are included, so that a change to one shows.
    pub values: Vec<Value>,
    /// The step, the reason and the bytes of each copy.
    copies: Vec<(usize, Reason, u64)>,
    setting: Setting,
    pub error: Option<Located>,
    /// A failure that needs no comparison with another device, such as a stray write or a panic.
    pub fault: Option<String>,
    /// Whether an allocation failed that lies beyond the device's stated limits.
    asked_too_much: bool,
    /// The smallest binding that the case can run with, and the device's own.
    least_binding: usize,
    binding: usize,
    largest_buffer: usize,
}

impl Observation {
    /// Runs a case. It waits only at the end, so that work is batched as in a real program. With `audit`, it also takes
    /// snapshots to check that no step changes a storage that it should not.
    pub(super) fn of(case: &Case, folder: &Path, watched: &Watched, audit: bool, setting: Setting) -> Self {
        let (mut this, mut scope) = (Self { setting, ..Self::default() }, Scope::new(&watched.device, folder));
        if let Err(why) = this.run(case, &mut scope, audit).and_then(|()| this.collect(case, &scope, watched)) {
            this.fault = Some(format!("the results cannot be read: {why}"));
        }
        let (log, limits) = (watched.log.lock(), watched.device.target().limits());
        let binding = limits.map_or(usize::MAX, |limits| limits.window_bytes);
        Self {
            asked_too_much: log.asked_too_much,
            least_binding: log.least_binding(),
            binding,
            largest_buffer: log.largest_buffer,
            ..this
        }
    }

    /// Whether the case needs more than the device's stated limits allow. `want` is the reference's run of it.
    /// Without that, any buffer may have had to fit one binding.
    pub(super) fn exceeds_the_device(&self, want: Option<&Self>) -> bool {
        self.asked_too_much || want.map_or(self.largest_buffer, |want| want.least_binding) > self.binding
    }

    /// The message of the error that ended the case, if that blames a limit or a lack of memory.
    pub(super) fn refusal(&self) -> Option<&str> {
        let is_refusal =
            |failure: &&Failure| matches!(&failure.kind[..], "limit" | "out_of_memory") && self.fault.is_none();
        self.error.as_ref().map(|error| &error.failure).filter(is_refusal).map(|failure| &failure.message[..])
    }

    pub(super) fn failed(fault: String) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    fn run(&mut self, case: &Case, scope: &mut Scope<'_>, audit: bool) -> Result<()> {
        let mut kept: Vec<(Tensor, Snapshot)> = Vec::new();
        for (at, step) in case.steps.iter().enumerate() {
            let shards = self.setting.shards.filter(|_| cfg!(not(target_family = "wasm")));
            let sharded = shards.and_then(|count| scope.in_shards(step, count.get().into()));
            let replayed = self.setting.replay.then(|| replay::run(scope, step)).flatten();
            let (result, report) = replayed.unwrap_or_else(|| copies::record(|| scope.run(step).map(drop)));
            // Leave out `BindingLimit` copies, which only some devices make.
            let copies = report.records().iter().filter(|record| record.reason != Reason::BindingLimit);
            self.copies.extend(copies.map(|record| (at, record.reason, record.bytes_each * record.count)));
            if let Err(failure) = result {
                self.error = Some(Located { step: at, failure });
                break;
            }
            if let (Some(sharded), Some((name, Item::Dense(want)))) = (sharded, scope.items.last()) {
                self.fault = self.fault.take().or(unlike(sharded, want)?.map(|why| format!("`{name}`: {why}")));
            }
            if audit && let Some(target) = scope.written_by(step) {
                kept.retain(|(tensor, _)| !tensor.shares_storage(target));
            } else if audit
                && let Some((_, Item::Dense(new))) = scope.items.last()
                && !kept.iter().any(|(tensor, _)| tensor.shares_storage(new))
            {
                kept.push((new.alias(), Snapshot::of(new)?));
            }
        }
        for (tensor, before) in kept {
            if let Some(change) = Snapshot::of(&tensor)?.differs_in_storage(&before) {
                self.fault =
                    Some(format!("`{}` was changed though nothing wrote to it: {change}", scope.owner(&tensor)));
            }
        }
        Ok(())
    }

    fn collect(&mut self, case: &Case, scope: &Scope<'_>, watched: &Watched) -> Result<()> {
        watched.device.synchronize()?;
        let mut tensors: Vec<&Tensor> = Vec::new();
        for (name, item) in &scope.items {
            let Item::Dense(tensor) = item else { continue };
            let snapshot = match tensors.iter().position(|earlier| earlier.shares_storage(tensor)) {
                Some(first) => Snapshot { layout: tensor.layout().clone(), ..self.values[first].snapshot.clone() },
                None => Snapshot::of(tensor)?,
            };
            if case.show.contains(name) && tensor.numel() <= MOST_READ {
                let misread = Snapshot::as_read(tensor)?.differs_in_value(&snapshot);
                self.fault = self.fault.take().or(misread.map(|why| format!("`to_vec` misreads `{name}`: {why}")));
            }
            tensors.push(tensor);
            self.values.push(Value { name: name.clone(), owner: scope.owner(tensor).into(), snapshot });
        }
        self.fault = watched.stray_write()?.or(self.fault.take());
        Ok(())
    }

    pub(super) fn value(&self, name: &str) -> Option<&Value> {
        self.values.iter().rfind(|value| value.name == name)
    }

    /// How it ended: the step that failed, and the kind of error.
    pub(super) fn ending(&self) -> Option<(usize, &str)> {
        self.error.as_ref().map(|error| (error.step, &error.failure.kind[..]))
    }

    pub(super) fn describe_ending(&self) -> String {
        match &self.error {
            Some(Located { step, failure: Failure { kind, message } }) => {
                format!("step {step} fails ({kind}: {message})")
            }
            None => "every step runs".into(),
        }
    }

    /// The first difference from `want`, with the name of the value that differs, if any does.
    pub(super) fn differs_from(&self, want: &Self) -> Option<(Option<&str>, String)> {
        if self.ending() != want.ending() {
            return Some((
                None,
                format!("{}, but on the reference {}", self.describe_ending(), want.describe_ending()),
            ));
        }
        // A replayed run has extra `Compress` copies: each capture compresses again the values that an earlier capture
        // made, since a replay may have changed them.
        let is_compared = |(_, reason, _): &&(usize, Reason, u64)| !self.setting.replay || *reason != Reason::Compress;
        if !self.copies.iter().filter(is_compared).eq(want.copies.iter().filter(is_compared)) {
            return Some((None, format!("its copies, by step, are {:?}, not {:?}", self.copies, want.copies)));
        }
        let in_layout = |got: &Value, want: &Value| {
            let describe = |value: &Value| (value.snapshot.layout.clone(), value.owner.clone());
            (describe(got) != describe(want))
                .then(|| format!("its layout and storage are {:?}, not {:?}", describe(got), describe(want)))
        };
        // A stray write is named by an element if any view has it, and otherwise by its position.
        let checks: [&dyn Fn(&Value, &Value) -> _; 3] =
            [&in_layout, &|got, want| got.snapshot.differs_in_value(&want.snapshot), &|got, want| {
                (got.name == got.owner).then(|| got.snapshot.differs_in_storage(&want.snapshot))?
            }];
        checks.iter().find_map(|check| {
            let mut pairs = self.values.iter().zip(&want.values);
            pairs.find_map(|(got, want)| Some((Some(&got.name[..]), format!("`{}`: {}", got.name, check(got, want)?))))
        })
    }

    /// A hash of the values and the error. Copies are left out, so that it stays valid if a release avoids one.
    ///
    /// Frozen cases and saved reports hold such digests, so what is hashed here can never change.
    pub(super) fn digest(&self) -> [u8; 32] {
        let mut hash = Sha256::new();
        for Value { name, snapshot: Snapshot { dtype, layout, storage }, .. } in &self.values {
            hash.update(format!("{name} {dtype} {:?}\n", layout.shape()));
            // An expanded view may repeat its elements billions of times.
            let (layout, size) = (layout.unexpanded(), dtype.size());
            if layout.is_contiguous() {
                hash.update(&storage[layout.span().start * size..layout.span().end * size]);
            } else {
                layout.positions().for_each(|at| hash.update(&storage[at * size..][..size]));
            }
        }
        self.ending().into_iter().for_each(|(step, kind)| hash.update(format!("error {step} {kind}\n")));
        hash.finalize().into()
    }
}

/// How the results that the members of a group got differ from the one of a single device.
fn unlike(sharded: Result<Vec<Tensor>>, want: &Tensor) -> Result<Option<String>> {
    let Ok(results) = sharded else { return Ok(sharded.err().map(|why| why.to_string())) };
    let snapshot = Snapshot::of(want)?;
    for (rank, got) in results.iter().enumerate() {
        let [form, wanted] = [got, want].map(|tensor| (tensor.dtype(), tensor.shape()));
        let why = if form == wanted {
            Snapshot::of(got)?.differs_in_value(&snapshot)
        } else {
            Some(format!("it is {form:?}, not {wanted:?}"))
        };
        if let Some(why) = why {
            return Ok(Some(format!("in rank {rank}, {why}")));
        }
    }
    Ok(None)
}
