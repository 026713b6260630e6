//! A device under watch: every new buffer is poisoned and lies between guard bytes.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    backend::{Arithmetic, Executor, WORD},
    device::Device,
    dtype::DType,
    error::Result,
    host,
    ir::{Buffer, Op},
    plan::gpu::{Launch, Limits},
};

/// Repeated, this is a NaN in every float dtype, and not the canonical one.
pub(super) const POISON: [u8; 2] = [0xf5, 0xff];

/// Bytes on each side of a buffer. No device's alignment for windows passes it.
const GUARD: usize = 256;

/// A longer buffer is not read whole for the sake of its guards.
const SHORT: usize = 1 << 16;

/// What happened on a watched device.
#[derive(Default)]
pub(super) struct Log {
    /// Each block from the real device, with the size of the buffer inside it. They are kept until they are checked.
    blocks: Vec<(Buffer, usize)>,
    pub widest_window: usize,
    pub most_groups: u32,
    #[cfg(test)]
    pub kernels: Vec<crate::plan::gpu::Kernel>,
}

pub(super) struct Watched {
    /// It hands all work on to the real one, and so shares its kernels and its dirty cache.
    pub device: Device,
    real: Device,
    pub log: Arc<Mutex<Log>>,
}

impl Watched {
    /// Work is planned for `limits`, which the real device must be able to meet.
    pub(super) fn new(real: &Device, limits: Option<Limits>) -> Self {
        let log = Arc::default();
        let proxy = Proxy { real: real.clone(), limits, log: Arc::clone(&log) };
        let device = Device::from_executor(real.info().clone(), Box::new(proxy));
        device.set_cache_limit(Some(0));
        Self { device, real: real.clone(), log }
    }

    /// Describes a write outside a buffer, if there has been one.
    pub(super) fn trespass(&self) -> Result<Option<String>> {
        let blocks = std::mem::take(&mut self.log.lock().blocks);
        for (block, bytes) in blocks {
            let (inside, end) = (GUARD..GUARD + bytes, block.bytes());
            for part in if bytes <= SHORT { [0..end, 0..0] } else { [0..inside.start, inside.end..end] } {
                let mut found = vec![0; part.len()];
                self.real.read(&block, part.start, &mut found)?;
                if let Some((at, _)) =
                    part.zip(found).find(|(at, byte)| !inside.contains(at) && *byte != POISON[at % 2])
                {
                    let at = at as isize - GUARD as isize;
                    return Ok(Some(format!("a guard was overwritten, at byte {at} of a buffer of {bytes} bytes")));
                }
            }
        }
        Ok(None)
    }
}

struct Proxy {
    real: Device,
    limits: Option<Limits>,
    log: Arc<Mutex<Log>>,
}

impl Executor for Proxy {
    fn arithmetic(&self, dtype: DType) -> Arithmetic {
        self.real.arithmetic(dtype)
    }

    fn limits(&self) -> Option<Limits> {
        self.limits
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        let block = self.real.allocate(bytes.next_multiple_of(WORD) + 2 * GUARD, 1)?;
        let poison = POISON.repeat(block.bytes().min(SHORT * 16) / 2);
        for at in (0..block.bytes()).step_by(poison.len()) {
            self.real.write(&block, at, &poison[..poison.len().min(block.bytes() - at)])?;
        }
        let buffer = block.part(GUARD..GUARD + bytes);
        self.log.lock().blocks.push((block, bytes));
        Ok(buffer)
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        // wgpu would fill the last word with zeros, and so touch the guard.
        let mut words = host::with_capacity(data.len() + WORD)?;
        words.extend_from_slice(data);
        words.extend((data.len()..data.len().next_multiple_of(WORD)).map(|at| POISON[at % 2]));
        self.real.executing(|real| real.write(buffer, offset, &words))
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.real.read(buffer, offset, data)
    }

    fn run(&mut self, op: &Op<'_>, launches: &[Launch<'_>]) -> Result<()> {
        for launch in launches {
            let mut log = self.log.lock();
            log.widest_window =
                launch.windows.iter().map(|window| window.bytes.len()).fold(log.widest_window, usize::max);
            log.most_groups = log.most_groups.max(launch.groups);
            #[cfg(test)]
            log.kernels.push(launch.kernel.clone());
        }
        self.real.executing(|real| real.run(op, launches))
    }

    fn wait(&mut self) -> Result<()> {
        self.real.synchronize()
    }
}
