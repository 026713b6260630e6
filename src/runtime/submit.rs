//! Runs an op for the tensor layer. The host interprets it. Any other device gets its plan, from the plan cache or the
//! planner, with the op's buffers and numbers.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{Device, capture, profiler, stamps};
use crate::{
    backends::executor::KernelExecutor,
    base::{
        cache::Cache,
        error::{ErrorKind, Result},
        sync::Mutex,
    },
    ir::{Buffer, Op, Parts},
    observe::{
        call,
        copies::{self, Reason},
    },
    plan::{
        Plan, Submission, Target,
        gpu::{self, Limits},
    },
};

/// The most launches in all of a device's cached plans. A launch takes about 2 KiB.
const MOST_CACHED_LAUNCHES: usize = 4096;

/// A device's plans, by the [key](Parts::key) of their op.
pub(super) struct Plans(Mutex<Cache<u64, Arc<Plan>>>);

impl Plans {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Cache::new(MOST_CACHED_LAUNCHES)))
    }

    /// Returns the op's cached plan, and calls [`gpu::plan`] on a miss.
    fn get(&self, op: &Op<'_>, parts: &Parts<'_>, limits: &Limits) -> Result<Option<Arc<Plan>>> {
        let (key, mut cache) = (parts.key(), self.0.lock());
        if let Some(plan) = key.as_ref().and_then(|key| cache.get(&key.0)) {
            return Ok(Some(Arc::clone(plan)));
        }
        let plan = gpu::plan(op, parts, limits)?.map(Arc::new);
        if let Some((key, plan)) = key.zip(plan.as_ref().filter(|plan| plan.is_reusable)) {
            cache.insert(&key.0, Arc::clone(plan), plan.launches.len());
        }
        Ok(plan)
    }
}

impl Device {
    /// Runs or queues any op but a sparse product.
    pub(crate) fn run(&self, op: &Op<'_>) -> Result<()> {
        self.try_run(op).map(|ran| assert!(ran, "only a sparse product has lists"))
    }

    /// Runs or queues an op. Returns false, having run nothing, if planning needs a sparse product's lists of pieces
    /// and they have not been fetched from the device.
    pub(crate) fn try_run(&self, op: &Op<'_>) -> Result<bool> {
        let _held = self.lock()?;
        op.for_each_written(|buffer| assert!(!buffer.is_read_only(), "every write has passed `check_write`"));
        capture::admit(self, || op.parts().buffers)?;
        stamps::note_op(op);
        if let Target::Host = self.target() {
            if capture::is_on() {
                let parts = op.parts();
                capture::record(op, Arc::new(Plan::interpreted(&parts)), &parts.buffers, parts.numbers())?;
            }
            op.for_each_written(|buffer| self.count_write(buffer));
            return self.interpret(op).map(|()| true);
        }

        let parts = op.parts();
        let Some(plan) = self.plan(op, &parts)? else { return Ok(false) };
        for (dtype, layouts) in &plan.copies {
            copies::make(Reason::BindingLimit, *dtype, layouts.each_ref(), || Ok(()))?;
        }
        let scratch = (plan.scratch_bytes > 0).then(|| self.allocate(plan.scratch_bytes, 1)).transpose()?;
        let buffers: smallvec::SmallVec<[_; 8]> = parts.buffers.iter().copied().chain(&scratch).collect();
        let numbers = parts.numbers();
        if capture::is_on() {
            capture::record(op, Arc::clone(&plan), &buffers, numbers.clone())?;
        }
        op.for_each_written(|buffer| self.count_write(buffer));
        self.submit(Submission { plan: &plan, buffers: &buffers, numbers: &numbers }).map(|()| true)
    }

    /// The op's plan, or `None` if planning needs a sparse product's lists of pieces and they have not been fetched.
    pub(super) fn plan(&self, op: &Op<'_>, parts: &Parts<'_>) -> Result<Option<Arc<Plan>>> {
        match self.target() {
            Target::Host => Ok(Some(Arc::new(Plan::interpreted(parts)))),
            Target::Kernels(limits) => self.0.plans.get(op, parts, &limits),
        }
    }

    /// Hands a submission to the executor, of either kind.
    pub(super) fn submit(&self, submission: Submission<'_>) -> Result<()> {
        if let Target::Host = self.target() {
            return submission.with_op(|op| self.interpret(op));
        }
        for launch @ gpu::Launch { code, bindings, first_group, groups, .. } in &submission.plan.launches {
            log::trace!(
                target: "lockstride::launch",
                "{} {first_group}+{groups} {:?} {:?}",
                code.name(),
                Vec::from_iter(bindings.iter().map(|binding| &binding.bytes)),
                launch.fields(submission.numbers)
            );
        }
        if profiler::is_on() {
            return profiler::submit(self, submission);
        }
        self.with_kernels(|executor| self.releasing_if_full(executor, |executor| executor.submit(submission)))
    }

    /// Runs `call`, and once more with the cache released if it ran out of memory.
    pub(super) fn releasing_if_full<T>(
        &self,
        executor: &mut dyn KernelExecutor,
        call: impl Fn(&mut dyn KernelExecutor) -> Result<T>,
    ) -> Result<T> {
        match call(executor) {
            Err(why) if why.kind() == ErrorKind::OutOfMemory => {
                self.0.allocator.release(executor).and_then(|()| call(executor))
            }
            done => done,
        }
    }

    fn interpret(&self, op: &Op<'_>) -> Result<()> {
        let _event = profiler::is_on().then(|| profiler::interpreting(self, op));
        self.with_host(|executor| executor.run(op))
    }

    /// Raises a storage's write counter. The caller holds the device's lock.
    pub(super) fn count_write(&self, buffer: &Buffer) {
        let usage = buffer.usage();
        usage.writes.store(usage.writes.load(Relaxed) + 1, Relaxed);
        if usage.is_stamped.load(Relaxed) {
            *usage.writer.lock() = call::current();
        }
        if !capture::is_making_constants() {
            let now = self.0.writes.load(Relaxed) + 1;
            self.0.writes.store(now, Relaxed);
            usage.written_at.store(now, Relaxed);
        }
    }
}
