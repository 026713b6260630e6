//! The CPU backend. An op runs at once, on the calling thread and on helpers from a private pool.

mod blocks;
mod cache;
mod copy;
mod custom;
mod fold;
mod indexed;
mod interleaved;
mod least;
mod machine;
mod map;
mod matmul;
mod memory;
mod normalise;
mod pool;
mod primitives;
mod sampled;
mod simd;
mod small;
mod softmax;
mod sparse;
mod stored;
mod strided;
mod totals;
mod vector;
#[cfg(target_arch = "x86_64")]
mod words;

use std::ops::Range;

#[cfg(feature = "conformance")]
pub(crate) use self::simd::Level;
use self::{memory::Memory, pool::Pool, small::SmallMaps};
pub(crate) use self::{pool::default_threads, simd::Simd};
use crate::{
    backends::{
        Backend, DeviceInfo, DeviceKind,
        executor::{Driver, Executor, HostExecutor, Properties, Sink},
    },
    base::{
        dtype::{with_dtype, with_number},
        error::Result,
        process::Process,
    },
    ir::{Buffer, Function, Node, Op, Primitive},
};

pub(crate) struct Cpu {
    pool: Pool,
    simd: Simd,
    small_maps: SmallMaps,
    /// The working memory of dense products, with a part for each thread. The first product allocates it.
    scratch: Option<Memory>,
    /// Started by the first kernel of a user.
    bodies: Option<rayon::ThreadPool>,
    /// The process that has the threads of both pools.
    process: Process,
}

pub(super) fn list() -> Result<Vec<DeviceInfo>> {
    let name = format!("{} CPU", std::env::consts::ARCH);
    // WebAssembly cannot choose at run time, so its baseline is whatever the compiler was allowed.
    let level = if cfg!(target_feature = "simd128") { "simd128".into() } else { Simd::from_env()?.level().to_string() };
    let driver = format!("{} threads, {level}", default_threads());
    Ok(vec![DeviceInfo { backend: Backend::Cpu, index: 0, name, kind: DeviceKind::Cpu, driver, is_simulated: false }])
}

pub(crate) fn open(threads: usize, simd: Simd) -> Result<Executor> {
    let (pool, small_maps) = (Pool::new(threads)?, SmallMaps::new(simd));
    Ok(Executor::Host(Box::new(Cpu {
        pool,
        simd,
        small_maps,
        scratch: None,
        bodies: None,
        process: Process::current(),
    })))
}

impl Cpu {
    /// A buffer over foreign memory, which need only be aligned for its elements.
    ///
    /// # Safety
    /// The memory stays valid for as long as the buffer.
    pub(crate) unsafe fn import(&self, start: *mut u8, bytes: usize) -> Buffer {
        Memory::foreign(start).into_buffer(bytes)
    }

    /// Starts new threads in a forked child. The inherited pools are leaked, since ending them would wait for their threads.
    fn restart_if_forked(&mut self) -> Result<()> {
        if !self.process.is_current() {
            let pool = Pool::new(self.pool.threads())?;
            std::mem::forget((std::mem::replace(&mut self.pool, pool), self.bodies.take()));
            self.process = Process::current();
        }
        Ok(())
    }
}

/// What one element of a function costs, in elements of a plain loop. It decides how finely threads share the work.
fn cost(function: &Function) -> usize {
    let nodes = &function.program.nodes;
    let heavy = nodes.iter().filter(|node| matches!(node.0, Node::Apply(Primitive::Maths(_) | Primitive::Random, _)));
    1 + nodes.len() / 8 + 4 * heavy.count()
}

impl Driver for Cpu {
    fn properties(&self) -> Properties {
        Properties::HOST
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Memory::new(bytes)?.into_buffer(bytes))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        // SAFETY: the range is inside the buffer, and `&mut self` excludes every other access to it.
        unsafe { memory::start::<u8>(buffer).0.add(offset).copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`, and a tensor's elements are all written before it is handed out.
        unsafe { memory::start::<u8>(buffer).0.add(offset).copy_to_nonoverlapping(data.as_mut_ptr(), data.len()) };
        Ok(())
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        // SAFETY: as in `read`.
        sink(0, unsafe { std::slice::from_raw_parts(memory::start::<u8>(buffer).0.add(bytes.start), bytes.len()) })
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        self.restart_if_forked()?;
        let (bytes, [from, to]) = (to.bytes(), [from, to].map(memory::start::<u8>));
        let part = bytes.div_ceil(self.pool.threads());
        self.pool.run(bytes.div_ceil(part), &|at| {
            let [from, to] = [from, to].map(|start| start.0.wrapping_add(at * part));
            // SAFETY: as in `read`, and each thread has its own part.
            unsafe { to.copy_from_nonoverlapping(from, part.min(bytes - at * part)) }
        });
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

impl HostExecutor for Cpu {
    fn run(&mut self, op: &Op<'_>) -> Result<()> {
        self.restart_if_forked()?;
        match op {
            Op::Map(op) if small::suits(op) => self.small_maps.run(op),
            Op::Map(op) => map::run(op, self),
            Op::Reduce(op) => with_number!(op.fold.terms.function.program.result(), T => fold::reduce::<T>(op, self)),
            Op::Scan(op) => with_number!(op.fold.terms.function.program.result(), T => fold::scan::<T>(op, self)),
            Op::Normalise(op) => {
                with_dtype!(op.dst.dtype().working(), T => normalise::run(op, self, |count| count as T); F32 f32, F64 f64)
            }
            Op::Least(op) => {
                with_dtype!(op.keys.function.program.result(), T => least::run::<T>(op, self); I32 i32, I64 i64)
            }
            Op::Accumulate(op) => with_number!(op.dst.dtype(), T => sparse::accumulate::<T>(op, self))?,
            Op::Matmul(op) => {
                let bytes = self.pool.threads().saturating_mul(matmul::SCRATCH_BYTES);
                let scratch = self.scratch.take().map_or_else(|| Memory::new(bytes), Ok)?;
                with_number!(op.widen.program.result(), T => matmul::run::<T>(op, self, &scratch));
                self.scratch = Some(scratch);
            }
            Op::Sampled(op) => with_dtype!(op.dst.dtype(), T => sampled::run::<T>(op, self); F32 f32, F64 f64),
            Op::Rows(_) | Op::RadixPass(_) => unreachable!("only a GPU is given these"),
            Op::Indexed(op) => indexed::run(op, self),
            Op::Search(op) => indexed::search(op, self),
            Op::DigitHistogram(op) => indexed::histogram(op, self),
            Op::SparseProduct(op) => with_dtype!(
                op.dst.dtype(), S => sparse::run::<S>(op, self);
                I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64
            ),
            Op::SparseBySparse(op) => with_number!(op.dst.dtype(), T => sparse::by_sparse::<T>(op, self))?,
            Op::Custom(op) => {
                if self.bodies.is_none() {
                    self.bodies = custom::pool(self.pool.threads())?;
                }
                custom::run(op, self.bodies.as_ref())?
            }
        }
        Ok(())
    }
}
