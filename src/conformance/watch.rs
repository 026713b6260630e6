//! A device under watch: every new buffer is poisoned and lies between guard bytes.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::{
    backends::{
        Arithmetic, DeviceInfo,
        executor::{Executor, WORD},
    },
    base::{dtype::DType, error::Result, host},
    ir::{Buffer, Op, SparseProduct},
    plan::gpu::{Launch, Limits},
    runtime::Device,
};

/// Repeated, this is a NaN in every float dtype, and not the canonical one.
pub(super) const POISON: [u8; 2] = [0xf5, 0xff];

/// Bytes on each side of a buffer. No device's alignment for windows passes it.
const GUARD: usize = 256;

/// A longer buffer is not read whole for the sake of its guards.
const SHORT: usize = 1 << 16;

/// Checking a guard waits for the device, so that is put off until dropped buffers hold this many bytes.
const MOST_UNCHECKED: usize = 32 << 20;

/// What happened on a watched device.
#[derive(Default)]
pub(super) struct Log {
    blocks: Vec<Block>,
    trespass: Option<String>,
    pub widest_window: usize,
    pub most_groups: u32,
    /// The most bytes of anything that cannot be split.
    pub widest_whole: usize,
    #[cfg(test)]
    pub kernels: Vec<Arc<crate::plan::gpu::Kernel>>,
}

/// Memory from the real device, with a buffer between its guards.
struct Block {
    whole: Buffer,
    bytes: usize,
    buffer: Weak<()>,
}

impl Log {
    /// Checks the guards of the blocks that `is_due` picks, and lets those go.
    fn check(&mut self, real: &Device, is_due: impl Fn(&Block) -> bool) -> Result<()> {
        for Block { whole, bytes, .. } in self.blocks.extract_if(.., |block| is_due(block)) {
            let (inside, end) = (GUARD..GUARD + bytes, whole.bytes());
            for part in if bytes <= SHORT { [0..end, 0..0] } else { [0..inside.start, inside.end..end] } {
                let mut found = vec![0; part.len()];
                real.read(&whole, part.start, &mut found)?;
                if let Some((at, _)) =
                    part.zip(found).find(|(at, byte)| !inside.contains(at) && *byte != POISON[at % 2])
                {
                    let at = at as isize - GUARD as isize;
                    self.trespass
                        .get_or_insert(format!("a guard was overwritten, at byte {at} of a buffer of {bytes} bytes"));
                }
            }
        }
        Ok(())
    }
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
        let info = DeviceInfo { name: format!("{}, under watch", real.info().name), ..real.info().clone() };
        let device = Device::from_executor(info, Box::new(proxy));
        device.set_cache_limit(Some(0));
        Self { device, real: real.clone(), log }
    }

    /// Describes a write outside a buffer, if there has been one.
    pub(super) fn trespass(&self) -> Result<Option<String>> {
        let mut log = self.log.lock();
        log.check(&self.real, |_| true).map(|()| log.trespass.take())
    }
}

struct Proxy {
    real: Device,
    limits: Option<Limits>,
    log: Arc<Mutex<Log>>,
}

impl Proxy {
    /// The most bytes that one column of one piece's terms may span.
    fn widest_whole(&self, product: &SparseProduct<'_>) -> Result<usize> {
        let (mut widest, dense) = (0, product.dense.layout());
        for (number, round) in product.rounds.iter().enumerate() {
            let bytes = if product.entries_of(number).is_some() {
                dense.shape()[product.dim].saturating_sub(1)
                    * dense.strides()[product.dim].unsigned_abs()
                    * product.dense.dtype().size()
            } else {
                let starts = round.starts.host(|buffer, data| self.real.read(buffer, 0, data))?;
                let longest = starts.windows(2).map(|ends| (ends[1] - ends[0]) as usize).fold(1, usize::max);
                (longest - 1) * product.columns() * product.number().size()
            };
            widest = widest.max(bytes);
        }
        Ok(widest)
    }
}

impl Executor for Proxy {
    fn arithmetic(&self, dtype: DType) -> Arithmetic {
        self.real.arithmetic(dtype)
    }

    fn limits(&self) -> Option<Limits> {
        self.limits
    }

    fn is_stand_in(&self) -> bool {
        true
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        let (mut log, is_dropped) = (self.log.lock(), |block: &Block| block.buffer.strong_count() == 0);
        let unchecked = log.blocks.iter().filter(|block| is_dropped(block)).map(|block| block.bytes.max(SHORT));
        if unchecked.sum::<usize>() > MOST_UNCHECKED {
            log.check(&self.real, is_dropped)?;
        }
        let block = self.real.allocate(bytes.next_multiple_of(WORD) + 2 * GUARD, 1)?;
        let poison = POISON.repeat(block.bytes().min(SHORT * 16) / 2);
        for at in (0..block.bytes()).step_by(poison.len()) {
            self.real.write(&block, at, &poison[..poison.len().min(block.bytes() - at)])?;
        }
        let (buffer, alive) = (block.part(GUARD..GUARD + bytes), Arc::new(()));
        log.blocks.push(Block { whole: block, bytes, buffer: Arc::downgrade(&alive) });
        Ok(buffer.keeping(alive))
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
        let mut log = self.log.lock();
        if let Op::SparseProduct(product) = op {
            log.widest_whole = log.widest_whole.max(self.widest_whole(product)?);
        }
        for launch in launches {
            log.widest_window =
                launch.windows.iter().map(|window| window.bytes.len()).fold(log.widest_window, usize::max);
            log.most_groups = log.most_groups.max(launch.groups);
            #[cfg(test)]
            log.kernels.extend(launch.code.own());
        }
        self.real.executing(|real| real.run(op, launches))
    }

    fn wait(&mut self) -> Result<()> {
        self.real.synchronize()
    }
}
