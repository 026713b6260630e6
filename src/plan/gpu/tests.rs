//! The planner's choices, and every kernel that it can choose, run against the CPU backend.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{Kernel, Limits, plan};
use crate::{
    Backend, DType, Device, ErrorKind, Result, SparseTensor, Tensor,
    backend::Executor,
    backends,
    dtype::with_dtype,
    ir::{Buffer, Op},
    numerics::Number,
    testing::Random,
};

const ROOMY: Limits = Limits { window_bytes: 1 << 27, window_alignment: 256, groups: 65_535, gpu_shaped: true };

/// Notes the plan of each op, and fills new buffers with NaN so that an unwritten element shows.
struct Watched {
    inner: Box<dyn Executor>,
    limits: Limits,
    log: Arc<Mutex<Vec<Kernel>>>,
}

impl Executor for Watched {
    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        let buffer = self.inner.allocate(bytes)?;
        self.inner.write(&buffer, 0, &vec![0xff; bytes])?;
        Ok(buffer)
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        self.inner.write(buffer, offset, data)
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.inner.read(buffer, offset, data)
    }

    fn run(&mut self, op: &Op<'_>) -> Result<()> {
        for launch in plan(op, &self.limits)? {
            assert!((1..=self.limits.groups).contains(&launch.groups));
            for window in &launch.windows {
                assert!(window.bytes.len() <= self.limits.window_bytes && window.bytes.end <= window.buffer.bytes());
                assert!(window.bytes.start.is_multiple_of(self.limits.window_alignment));
            }
            self.log.lock().push(launch.kernel);
        }
        self.inner.run(op)
    }

    fn wait(&mut self) -> Result<()> {
        self.inner.wait()
    }
}

fn watch(inner: Box<dyn Executor>, limits: Limits) -> (Device, Arc<Mutex<Vec<Kernel>>>) {
    let log = Arc::default();
    let info = Device::list(Backend::Cpu).unwrap().remove(0);
    (Device::from_executor(info, Box::new(Watched { inner, limits, log: Arc::clone(&log) })), log)
}

/// The kernels that `work` would launch within `limits`. The CPU does the work.
fn planned(limits: Limits, work: impl FnOnce(&Device) -> Result<Tensor>) -> Result<Vec<Kernel>> {
    let (device, log) = watch(backends::open(Backend::Cpu, 0)?, limits);
    work(&device)?;
    Ok(log.lock().clone())
}

fn banded<T: Number>(lengths: &[usize], batches: usize, inner: usize, device: &Device) -> Result<SparseTensor> {
    let rows = lengths.len() / batches;
    let entries = || {
        lengths
            .iter()
            .enumerate()
            .flat_map(|(row, &length)| (0..length).map(move |at| [row / rows, row % rows, (row + at) % inner]))
    };
    let coordinates: Vec<_> = (0..3).flat_map(|dim| entries().map(move |at| at[dim] as i64)).collect();
    SparseTensor::from_host(&coordinates, &random::<T>(coordinates.len() / 3), &[batches, rows, inner], device)
}

fn random<T: Number>(len: usize) -> Vec<T> {
    let mut random = Random(len as u64);
    (0..len).map(|_| T::from_f64(random.real() * 1e3)).collect()
}

/// The bytes of results that, together, take every kernel.
fn workload<T: Number>(device: &Device) -> Result<Vec<Vec<u8>>> {
    let flat = Tensor::from_slice(&random::<T>(40_000), 40_000, device)?;
    let mut results = vec![
        flat.narrow(0, 400, 39_000)?.copy()?,
        flat.as_strided([9, 22], [30, 1], 2)?.contiguous()?,
        flat.slice(0, None, None, -7)?.contiguous()?,
        flat.view([2, 125, 160])?.permute([0, 2, 1])?.contiguous()?,
        flat.view([100, 400])?.select(1, 399)?.expand([300, 100])?.contiguous()?,
    ];
    let lengths: Vec<_> = (0..600).map(|row| if row % 200 == 77 { 300 + row } else { row % 4 }).collect();
    for sparse in [banded::<T>(&lengths, 3, 800, device)?, banded::<T>(&[40, 0, 17, 256, 1, 0], 3, 800, device)?] {
        for (columns, offset) in [(1, 333), (3, 0), (8, 400), (8, 401)] {
            results.push(sparse.bmm(&flat.as_strided([3, 800, columns], [4, columns, 1], offset)?)?);
        }
    }
    results.iter().map(|result| Ok(T::bytes(&result.to_vec()?).to_vec())).collect()
}

/// Runs every kernel on executors that `open` holds to the given limits, and compares with the CPU.
pub(crate) fn every_kernel_matches_the_cpu(open: impl Fn(Limits) -> Box<dyn Executor>) {
    let cpu = Device::new(Backend::Cpu).unwrap();
    let mut reached = HashSet::<Kernel>::new();
    // Tight limits make small tensors split, and both shapes of kernel run whatever the device is.
    for gpu_shaped in [true, false] {
        let limits = Limits { window_bytes: 1 << 16, groups: 3, gpu_shaped, ..ROOMY };
        let (device, log) = watch(open(limits), limits);
        for &dtype in DType::ALL {
            let results = |device| with_dtype!(dtype, T => workload::<T>(device)).unwrap();
            for (at, (got, want)) in results(&device).iter().zip(results(&cpu)).enumerate() {
                assert!(*got == want, "result {at} differs in {dtype} with {limits:?}");
            }
        }
        reached.extend(log.lock().iter());
    }
    assert_eq!(reached, HashSet::from_iter(Kernel::all()));
}

#[test]
fn loads_are_wide_only_where_every_row_is_aligned() {
    let unit = |dtype, shape: [usize; 2], stride, offset| {
        let copy =
            |device: &Device| Tensor::arange(9000, dtype, device)?.as_strided(shape, [stride, 1], offset)?.copy();
        planned(ROOMY, copy).unwrap().iter().map(|kernel| kernel.unit()).collect::<Vec<_>>()
    };
    assert_eq!(unit(DType::F32, [3, 8], 12, 4), [16]);
    assert_eq!(unit(DType::F32, [3, 8], 12, 2), [8]);
    assert_eq!(unit(DType::F32, [3, 8], 13, 0), [4]);
    assert_eq!(unit(DType::F32, [4, 7], 7, 0), [16], "merged rows are one run");
    assert_eq!(unit(DType::F64, [3, 2778], 2780, 0), [16]);
    assert_eq!(unit(DType::F64, [3, 2778], 2779, 0), [8], "the second row starts 8 bytes off");
}

#[test]
fn a_long_copy_of_odd_length_is_wide_up_to_its_tail() {
    let kernels = planned(ROOMY, |device| Tensor::arange(100_001, DType::F32, device)?.copy()).unwrap();
    assert_eq!(kernels, [Kernel::Copy { unit: 16, run: 4 }, Kernel::Copy { unit: 4, run: 4 }]);
}

#[test]
fn transposes_are_tiled_on_gpus() {
    let copy =
        |device: &Device| Tensor::arange(4096, DType::F32, device)?.view([64, 64])?.transpose(0, 1)?.contiguous();
    assert_eq!(planned(ROOMY, copy).unwrap(), [Kernel::Transpose { unit: 4 }]);
    assert_eq!(planned(Limits { gpu_shaped: false, ..ROOMY }, copy).unwrap(), [Kernel::Copy { unit: 4, run: 16 }]);
}

#[test]
fn a_whole_batch_is_one_launch_sequence_with_no_copy() {
    let dtype = DType::F64;
    let kernels =
        |lengths: &[usize], columns: usize| {
            let product =
                |device: &Device| {
                    let table = Tensor::arange(70_000 * 8, dtype, device)?.view([70_000, 8])?;
                    banded::<f64>(lengths, lengths.len(), 70_000, device)?
                        .bmm(&table.narrow(1, 0, columns)?.expand((lengths.len(), -1, -1))?)
                };
            planned(ROOMY, product).unwrap()
        };
    let merge = Kernel::SparseMerge { dtype };
    assert_eq!(kernels(&[256; 50], 1), [Kernel::SparseStream { dtype }]);
    assert_eq!(kernels(&[257; 50], 6), [Kernel::SparseColumns { dtype, width: 2 }, merge]);
    assert_eq!(kernels(&[65_537, 0], 5), [Kernel::SparseColumns { dtype, width: 1 }, merge, merge]);
}

#[test]
fn a_product_past_the_window_limit_names_it() {
    let product = |device: &Device| {
        let column = Tensor::arange(4000, DType::F32, device)?.view([1, 2, 2000])?.narrow(2, 0, 1)?;
        banded::<f32>(&[2], 1, 2, device)?.bmm(&column)
    };
    let error = planned(Limits { window_bytes: 4096, ..ROOMY }, product).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(
        error.to_string().contains("the dense operand would span 8004 bytes") && error.to_string().contains("4096")
    );
}
