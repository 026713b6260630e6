//! The CPU backend. An op runs at once, on the calling thread and on helpers from a private pool.

mod blocks;
mod copy;
mod custom;
mod fold;
mod indexed;
mod machine;
mod map;
mod matmul;
mod memory;
mod panels;
mod pool;
mod primitives;
mod simd;
mod sparse;
mod stored;

use std::ops::Range;

pub(super) use self::pool::default_threads;
use self::{memory::Memory, pool::Pool};
use crate::{
    backend::{Backend, DeviceInfo, DeviceKind, Executor, Sink},
    dtype::{with_dtype, with_number},
    error::Result,
    ir::{Buffer, Op},
    plan::gpu::Launch,
};

pub(crate) struct Cpu {
    pool: Pool,
    /// Started by the first kernel of a user.
    bodies: Option<rayon::ThreadPool>,
}

pub(super) fn list() -> Result<Vec<DeviceInfo>> {
    let name = format!("{} CPU", std::env::consts::ARCH);
    let driver = format!("{} threads", default_threads());
    Ok(vec![DeviceInfo { backend: Backend::Cpu, index: 0, name, kind: DeviceKind::Cpu, driver }])
}

pub(crate) fn with_threads(threads: usize) -> Result<Cpu> {
    Ok(Cpu { pool: Pool::new(threads)?, bodies: None })
}

impl Executor for Cpu {
    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(bytes, Memory::new(bytes)?))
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
        let (bytes, [from, to]) = (to.bytes(), [from, to].map(memory::start::<u8>));
        let part = bytes.div_ceil(self.pool.threads());
        self.pool.run(bytes.div_ceil(part), &|at| {
            let [from, to] = [from, to].map(|start| start.0.wrapping_add(at * part));
            // SAFETY: as in `read`, and each thread has its own part.
            unsafe { to.copy_from_nonoverlapping(from, part.min(bytes - at * part)) }
        });
        Ok(())
    }

    fn run(&mut self, op: &Op<'_>, _: &[Launch<'_>]) -> Result<()> {
        match op {
            Op::Map(op) => map::run(op, &self.pool),
            Op::Reduce(op) => {
                with_number!(op.fold.terms.function.program.result(), T => fold::reduce::<T>(op, &self.pool))
            }
            Op::Scan(op) => with_number!(op.fold.terms.function.program.result(), T => fold::scan::<T>(op, &self.pool)),
            Op::Matmul(op) => with_number!(op.widen.program.result(), T => matmul::run::<T>(op, &self.pool)),
            Op::Indexed(op) => indexed::run(op, &self.pool),
            Op::Search(op) => indexed::search(op, &self.pool),
            Op::Tally(op) => indexed::tally(op, &self.pool),
            Op::SparseProduct(op) => with_dtype!(
                op.dst.dtype(), S => sparse::run::<S>(op, &self.pool);
                I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64
            ),
            Op::Custom(op) => {
                let pool = self.bodies.take().map_or_else(|| custom::pool(self.pool.threads()), Ok)?;
                custom::run(op, self.bodies.insert(pool))?
            }
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}
