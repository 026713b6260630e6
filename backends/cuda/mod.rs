//! The CUDA backend, which the runtime calls through [`Driver`] and [`KernelExecutor`]. NVIDIA's driver and NVRTC are
//! loaded at run time, so building needs neither.

mod clock;
mod custom;
mod driver;
mod event;
mod graph;
mod interop;
mod launcher;
mod locate;
mod nvrtc;
mod self_test;
mod source;
#[cfg(test)]
mod tests;
mod transfer;

use std::{ops::Range, sync::Arc, time::Duration};

use cudarc::driver::result;

#[cfg(feature = "cli")]
pub(crate) use self::driver::count_on_the_simulator;
use self::{
    driver::{Context, Gpu, Memory},
    event::Event,
    launcher::Launcher,
    transfer::Ring,
};
use crate::{
    backends::{
        Backend, DeviceInfo, DeviceKind,
        executor::{self, Driver, Fence, Graph, KernelExecutor, Properties, Sink, TimestampQuery},
        kernel_cache::codes,
    },
    base::error::{ErrorKind, Result, bail},
    ir::{Buffer, split::Cost},
    plan::{
        Submission,
        gpu::{Capacity, Limits, Tiles},
    },
};

/// The most work in one kernel, which keeps a run of NVRTC to a few seconds.
const BUDGET: Cost = Cost { steps: 512, divisions: 64, inlined_steps: 8000 };

pub(crate) struct Cuda {
    context: Arc<Context>,
    launcher: Launcher,
    ring: Ring,
    limits: Limits,
    is_integrated: bool,
}

fn describe(index: usize) -> Result<DeviceInfo> {
    let ((major, minor), gpu) = (driver::start()?, Gpu::get(index)?);
    let driver = format!("CUDA {major}.{minor}, sm_{}", gpu.architecture()?);
    let is_simulated = driver::simulator().is_some();
    Ok(DeviceInfo { backend: Backend::Cuda, index, name: gpu.name()?, kind: DeviceKind::Gpu, driver, is_simulated })
}

pub(super) fn list() -> Result<Vec<DeviceInfo>> {
    match driver::start().and_then(|_| Gpu::count())? {
        0 => bail!(Unavailable, "the CUDA driver has no device. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
        count => (0..count).map(describe).collect(),
    }
}

pub(crate) fn open(index: usize) -> Result<Cuda> {
    open_in(index, Context::open)
}

fn open_in(index: usize, context: impl FnOnce(Gpu) -> Result<Context>) -> Result<Cuda> {
    let (version, _) = driver::start()?;
    let gpu = Gpu::get(index)?;
    let (nvrtc, target) = locate::find(version, gpu.architecture()?)?;
    log::info!("cuda:{index} compiles to {target:?} with {nvrtc}");
    let (compiler, is_integrated) = (format!("{nvrtc} for {target:?}"), gpu.is_integrated()?);
    let limits = Limits {
        window_bytes: usize::MAX,
        window_alignment: 16,
        groups: gpu.max_blocks()?,
        capacity: match (gpu.has_watchdog()?, is_integrated) {
            (false, _) => Capacity::UNLIMITED,
            (true, false) => Capacity::DISCRETE,
            (true, true) => Capacity::INTEGRATED,
        },
        gpu_shaped: true,
        shared_bytes: 48 << 10,
        has_subgroups: true,
        has_fma: true,
        tiles: Tiles::from_env()?,
        budget: BUDGET,
    };
    let context = Arc::new(context(gpu)?);
    let (launcher, ring) = (Launcher::new(&context, nvrtc, target), Ring::new(&context)?);
    let mut cuda = Cuda { launcher, ring, context, limits, is_integrated };
    match self_test::run(&mut cuda) {
        Err(why) if why.kind() != ErrorKind::OutOfMemory => {
            bail!(Unavailable, "a first kernel, compiled by {compiler}, failed on cuda:{index}: {}", why.message())
        }
        done => done.map(|()| cuda),
    }
}

/// The device address of a byte of `buffer`, or null if the buffer is empty.
fn address(buffer: &Buffer, offset: usize) -> u64 {
    buffer.handle::<Memory>().map_or(0, |(memory, start)| memory.address + (start + offset) as u64)
}

impl Driver for Cuda {
    fn properties(&self) -> Properties {
        Properties { shares_host_memory: self.is_integrated, ..Properties::HOST }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Memory::new(&self.context, bytes)?.into_buffer(bytes))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        self.ring.upload(address(buffer, offset), data)
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.stream(buffer, offset..offset + data.len(), &mut |done, piece| {
            data[done..][..piece.len()].copy_from_slice(piece);
            Ok(())
        })
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        self.ring.download(address(buffer, 0), bytes, sink)
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        // SAFETY: both have that many bytes, and are freed in stream order.
        let copy =
            || unsafe { result::memcpy_dtod_async(address(to, 0), address(from, 0), to.bytes(), self.context.stream) };
        self.context.enter("cuMemcpyDtoDAsync", copy)
    }

    fn wait(&mut self) -> Result<()> {
        self.context.wait()
    }
}

impl KernelExecutor for Cuda {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn submit(&mut self, submission: Submission<'_>) -> Result<()> {
        self.launcher.load(codes(&[submission]))?;
        submission
            .plan
            .launches
            .iter()
            .try_for_each(|launch| self.launcher.launch(submission, launch))
            .map_err(executor::half_queued)
    }

    fn compile(&mut self, submission: Submission<'_>, launch: usize) -> Result<bool> {
        self.launcher.load([&submission.plan.launches[launch].code])
    }

    fn unload_kernels(&mut self) {
        self.launcher.loaded.clear();
    }

    fn submit_timed(&mut self, submission: Submission<'_>) -> Result<Option<TimestampQuery>> {
        clock::time(&Arc::clone(&self.context), || self.submit(submission)).map(Some)
    }

    fn read_times(&mut self, queries: Vec<TimestampQuery>) -> Result<Vec<Range<Duration>>> {
        clock::read(&self.context, &queries)
    }

    fn fence(&mut self) -> Result<Fence> {
        let event = Event::new(&self.context)?;
        event.record()?;
        Ok(Box::new(event))
    }

    fn has_passed(&mut self, fence: &Fence, waits: bool) -> Result<bool> {
        let event: &Event = fence.downcast_ref().expect("this executor made it");
        if waits { event.wait().map(|()| true) } else { event.is_passed() }
    }

    fn instantiate(&mut self, steps: &[Submission<'_>]) -> Result<Graph> {
        self.launcher.load(codes(steps))?;
        Ok(Box::new(graph::Graph::new(&self.context, &self.launcher, steps)?))
    }

    fn replay(&mut self, graph: &Graph, changed: &[(usize, Submission<'_>)]) -> Result<()> {
        graph.downcast_ref::<graph::Graph>().expect("this executor made it").launch(changed)
    }
}
