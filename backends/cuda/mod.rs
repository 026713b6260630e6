//! The CUDA backend. The driver and NVRTC are loaded at run time, so building needs neither.

mod cache;
mod clock;
mod custom;
mod driver;
mod launcher;
mod locate;
mod nvrtc;
mod source;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Arc, time::Duration};

use cudarc::driver::result;

use self::{
    driver::{Context, Gpu, Memory},
    launcher::Launcher,
};
use crate::{
    backends::{
        Backend, DeviceInfo, DeviceKind,
        executor::{Executor, Stopwatch},
    },
    base::error::{Result, bail},
    ir::{Buffer, Op},
    plan::gpu::{Launch, Limits},
};

pub(crate) struct Cuda {
    context: Arc<Context>,
    launcher: Launcher,
    limits: Limits,
}

pub(super) fn list() -> Result<Vec<DeviceInfo>> {
    let (major, minor) = driver::start()?;
    let describe = |index| {
        let gpu = Gpu::get(index)?;
        let driver = format!("CUDA {major}.{minor}, sm_{}", gpu.architecture()?);
        Ok(DeviceInfo { backend: Backend::Cuda, index, name: gpu.name()?, kind: DeviceKind::Gpu, driver })
    };
    match Gpu::count()? {
        0 => bail!(Unavailable, "the CUDA driver has no device. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
        count => (0..count).map(describe).collect(),
    }
}

pub(crate) fn open(index: usize) -> Result<Cuda> {
    let (version, _) = driver::start()?;
    let gpu = Gpu::get(index)?;
    let (nvrtc, target) = locate::find(version, gpu.architecture()?)?;
    log::info!("cuda:{index} compiles to {target:?} with {nvrtc}");
    let limits = Limits { window_bytes: usize::MAX, window_alignment: 16, groups: gpu.max_blocks()?, gpu_shaped: true };
    let context = Context::open(gpu)?;
    Ok(Cuda { launcher: Launcher::new(&context, nvrtc, target), context, limits })
}

/// The device address of a byte of `buffer`, or null if the buffer is empty.
fn address(buffer: &Buffer, offset: usize) -> u64 {
    buffer.handle::<Memory>().map_or(0, |(memory, start)| memory.address + (start + offset) as u64)
}

impl Executor for Cuda {
    fn limits(&self) -> Option<Limits> {
        Some(self.limits)
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(bytes, Memory::new(&self.context, bytes)?))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        // SAFETY: the range is inside the buffer. The driver may read `data` later, so this waits below.
        let copy = || unsafe { result::memcpy_htod_async(address(buffer, offset), data, self.context.stream) };
        let queued = self.context.enter("cuMemcpyHtoDAsync", copy);
        self.wait().and(queued)
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        let copy = || unsafe { result::memcpy_dtoh_async(data, address(buffer, offset), self.context.stream) };
        let queued = self.context.enter("cuMemcpyDtoHAsync", copy);
        self.wait().and(queued)
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        // SAFETY: both have that many bytes, and are freed in stream order.
        let copy =
            || unsafe { result::memcpy_dtod_async(address(to, 0), address(from, 0), to.bytes(), self.context.stream) };
        self.context.enter("cuMemcpyDtoDAsync", copy)
    }

    fn run(&mut self, _: &Op<'_>, launches: &[Launch<'_>]) -> Result<()> {
        // All are compiled first, so that an op that fails there has written nothing.
        launches.iter().try_for_each(|launch| self.compile(launch).map(drop))?;
        launches.iter().try_for_each(|launch| self.launcher.launch(launch))
    }

    fn compile(&mut self, launch: &Launch<'_>) -> Result<bool> {
        self.launcher.load(&launch.code)
    }

    fn run_timed(&mut self, op: &Op<'_>, launches: &[Launch<'_>]) -> Result<Option<Stopwatch>> {
        clock::time(&Arc::clone(&self.context), || self.run(op, launches)).map(Some)
    }

    fn read_times(&mut self, stopwatches: Vec<Stopwatch>) -> Result<Vec<Range<Duration>>> {
        clock::read(&self.context, &stopwatches)
    }

    fn wait(&mut self) -> Result<()> {
        self.context.wait()
    }
}
