//! Tests the planner's choices, and collects a sample of its kernels for the backends' checks on compiled code.

use std::{collections::HashSet, ops::Range, sync::Arc, time::Duration};

pub(crate) use super::workload::philox_vectors;
use super::workload::{banded, workload};
use crate::{
    Backend, DType, Device, ErrorKind, Result, Tensor,
    backends::{
        self,
        executor::{Driver, Executor, Fence, Graph, HostExecutor, KernelExecutor, Properties, Sink, TimestampQuery},
    },
    base::{error::bail, numerics::SCAN_BLOCK, sync::Mutex},
    conformance::reference::Reference,
    ir::{Buffer, Op, split::Cost},
    observe::copies,
    plan::{
        Plan, Submission,
        gpu::{Binding, Capacity, Code, KernelKey, Limits, Pattern, Tiles},
    },
};

pub(crate) const ROOMY: Limits = Limits {
    window_bytes: 1 << 27,
    window_alignment: 256,
    groups: 65_535,
    capacity: Capacity::UNLIMITED,
    gpu_shaped: true,
    shared_bytes: 32 << 10,
    has_subgroups: true,
    has_fma: true,
    tiles: Tiles::DEFAULT,
    budget: Cost { steps: 512, divisions: 64, inlined_steps: 8000 },
};

/// A mock kernel executor. It checks and logs each plan, and lets a host executor do the work.
struct Watched {
    inner: Box<dyn HostExecutor>,
    limits: Limits,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
pub(crate) struct Log {
    pub kernels: Vec<Arc<KernelKey>>,
    /// The workgroups of each of those launches.
    pub(super) groups: Vec<u32>,
    /// Whether to leave the work undone, which suits large ops whose plans do not depend on any value.
    pub(super) is_dry: bool,
    allocations: usize,
    /// The address of each submission's plan.
    plans: Vec<usize>,
}

/// An executor that plans within `limits` and lets `inner` do the work, and the log that it keeps.
pub(crate) fn watched(inner: Executor, limits: Limits) -> (Executor, Arc<Mutex<Log>>) {
    let (Executor::Host(inner), log) = (inner, Arc::default()) else { panic!("it must interpret ops") };
    (Executor::Kernels(Box::new(Watched { inner, limits, log: Arc::clone(&log) })), log)
}

impl Driver for Watched {
    fn properties(&self) -> Properties {
        Properties::HOST
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        self.log.lock().allocations += 1;
        self.inner.allocate(bytes)
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        self.inner.write(buffer, offset, data)
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.inner.read(buffer, offset, data)
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        self.inner.stream(buffer, bytes, sink)
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        self.inner.copy(from, to)
    }

    fn wait(&mut self) -> Result<()> {
        self.inner.wait()
    }
}

impl Watched {
    /// Runs an op that the CPU backend lacks, on copies of its buffers.
    fn on_the_reference(&mut self, submission: Submission<'_>) -> Result<()> {
        let copy = |from: &mut dyn Driver, source: &Buffer, to: &mut dyn Driver, target: &Buffer| match source.bytes() {
            0 => Ok(()),
            bytes => from.stream(source, 0..bytes, &mut |done, piece| to.write(target, done, piece)),
        };
        // Scratch memory is the last of the buffers, and no part of the op.
        let own = &submission.buffers[..submission.buffers.len() - usize::from(submission.plan.scratch_bytes > 0)];
        let copies = own.iter().map(|buffer| Reference.allocate(buffer.bytes())).collect::<Result<Vec<_>>>()?;
        own.iter()
            .zip(&copies)
            .try_for_each(|(buffer, other)| copy(&mut *self.inner, buffer, &mut Reference, other))?;
        Submission { buffers: &Vec::from_iter(&copies), ..submission }.with_op(|op| Reference.run(op))?;
        own.iter().zip(&copies).try_for_each(|(buffer, other)| copy(&mut Reference, other, &mut *self.inner, buffer))
    }
}

impl KernelExecutor for Watched {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn submit(&mut self, submission: Submission<'_>) -> Result<()> {
        let mut log = self.log.lock();
        log.plans.push(std::ptr::from_ref::<Plan>(submission.plan).addr());
        for launch in &submission.plan.launches {
            assert!((1..=self.limits.groups).contains(&launch.groups));
            assert!(launch.params.len() <= 252, "the parameters do not fit wgpu's uniform");
            for Binding { slot, bytes } in &launch.bindings {
                assert!(bytes.len() <= self.limits.window_bytes && bytes.end <= submission.buffers[*slot].bytes());
                assert!(bytes.start.is_multiple_of(self.limits.window_alignment));
            }
            if let Code::Own(kernel) = &launch.code {
                let operands = kernel.sources.iter().flatten().chain([&kernel.dst]).filter(|operand| operand.written);
                let windows: HashSet<_> = operands.map(|operand| operand.window).collect();
                for (a, b) in windows.iter().flat_map(|&a| windows.iter().map(move |&b| (a, b))).filter(|(a, b)| a < b)
                {
                    let [a, b] = [a, b].map(|window| &launch.bindings[window].bytes);
                    assert!(a.end.min(b.end) <= a.start.max(b.start), "{kernel:?} binds writable ranges that overlap");
                }
                log.kernels.push(Arc::clone(kernel));
                log.groups.push(launch.groups);
            }
        }
        if log.is_dry {
            return Ok(());
        }
        drop(log);
        let is_for_gpus = submission.with_op(|op| match op {
            Op::Rows(_) | Op::RadixPass(_) | Op::Sampled(_) => true,
            Op::Scan(scan) => scan.span > SCAN_BLOCK,
            _ => false,
        });
        if is_for_gpus { self.on_the_reference(submission) } else { submission.with_op(|op| self.inner.run(op)) }
    }

    fn compile(&mut self, _: Submission<'_>, _: usize) -> Result<bool> {
        Ok(false)
    }

    fn unload_kernels(&mut self) {}

    fn submit_timed(&mut self, submission: Submission<'_>) -> Result<Option<TimestampQuery>> {
        self.submit(submission).map(|()| None)
    }

    fn read_times(&mut self, _: Vec<TimestampQuery>) -> Result<Vec<Range<Duration>>> {
        Ok(Vec::new())
    }

    fn fence(&mut self) -> Result<Fence> {
        Ok(Box::new(()))
    }

    fn has_passed(&mut self, _: &Fence, _: bool) -> Result<bool> {
        Ok(true)
    }

    fn instantiate(&mut self, _: &[Submission<'_>]) -> Result<Graph> {
        bail!(Unsupported, "this executor only watches plans")
    }

    fn replay(&mut self, _: &Graph, _: &[(usize, Submission<'_>)]) -> Result<()> {
        unreachable!("it makes no graph")
    }
}

pub(super) fn watch(inner: Executor, limits: Limits) -> (Device, Arc<Mutex<Log>>) {
    let (executor, log) = watched(inner, limits);
    let device = Device::from_executor(Device::list(Backend::Cpu).unwrap().remove(0), executor);
    device.set_cache_limit(Some(0));
    (device, log)
}

/// Logs what `work` launches and allocates within `limits`, given a vector of `len` elements. The CPU does the work.
fn planned<T>(limits: Limits, dtype: DType, len: usize, work: impl FnOnce(Tensor) -> Result<T>) -> Result<Log> {
    let (device, log) = watch(backends::open(Backend::Cpu, 0)?, limits);
    let flat = Tensor::arange(len, dtype, &device)?;
    *log.lock() = Log::default();
    work(flat)?;
    Ok(std::mem::take(&mut log.lock()))
}

fn families(log: &Log) -> Vec<&str> {
    log.kernels.iter().map(|kernel| kernel.family()).collect()
}

/// Limits so tight that small tensors are split: for a GPU, for one with no more than WebGPU promises, and for a software
/// driver.
fn tight_limits() -> [Limits; 3] {
    let tight = Limits { window_bytes: 1 << 16, groups: 3, ..ROOMY };
    [tight, Limits { shared_bytes: 16 << 10, has_subgroups: false, ..tight }, Limits { gpu_shaped: false, ..tight }]
}

/// The kernels of the workload, in every dtype. `gpu_only` leaves out those for software drivers alone.
pub(crate) fn all_kernels(gpu_only: bool) -> HashSet<Arc<KernelKey>> {
    let kernels = |limits| {
        let run = |flat: Tensor| DType::ALL.iter().try_for_each(|&dtype| workload(dtype, flat.device()));
        planned(limits, DType::U8, 0, run).unwrap().kernels
    };
    tight_limits().into_iter().filter(|limits| limits.gpu_shaped || !gpu_only).flat_map(kernels).collect()
}

/// The kernels of the products whose instructions are counted: 1024³ in f32 and in f16, and sparse × 64 columns.
pub(crate) fn hot_kernels() -> [Arc<KernelKey>; 3] {
    let dense = |flat: Tensor| flat.view([128, 128])?.matmul(&flat.view([128, 128])?);
    let sparse = |flat: Tensor| banded(&[4; 256], 1, 256, &flat)?.matmul(&flat.view([256, 64])?);
    let last = |log: Result<Log>| log.unwrap().kernels.pop().unwrap();
    let [single, half] = [DType::F32, DType::F16].map(|dtype| last(planned(ROOMY, dtype, 1 << 14, dense)));
    [single, half, last(planned(ROOMY, DType::F32, 1 << 14, sparse))]
}

/// The working dtypes that a family of kernels sums in.
pub(crate) fn sums_in(family: &str) -> &'static [DType] {
    match family {
        "map" | "transpose" | "indexed" | "search" | "histogram" | "radix_count" | "radix_scatter" => &[],
        "rows" => &[DType::F32, DType::F64],
        _ => &[DType::I32, DType::I64, DType::F32, DType::F64],
    }
}

#[test]
fn the_workload_takes_every_kernel_in_every_dtype_that_it_sums_in() {
    let reached: HashSet<_> = all_kernels(true).iter().map(|kernel| (kernel.family(), kernel.number())).collect();
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")).unwrap();
    for family in files.filter_map(|file| Some(file.ok()?.file_name().to_str()?.strip_suffix(".cu")?.to_owned())) {
        let wanted = sums_in(&family).iter().copied().map(Some).chain(sums_in(&family).is_empty().then_some(None));
        wanted.for_each(|dtype| assert!(reached.contains(&(&family, dtype)), "{family} in {dtype:?}"));
    }
}

/// The bytes in one load of each kernel's first source.
fn load_sizes(log: &Log) -> Vec<usize> {
    let size = |kernel: &Arc<KernelKey>| {
        kernel.sources[0].map(|source| source.size * if source.packed { kernel.width } else { 1 })
    };
    log.kernels.iter().filter_map(size).collect()
}

#[test]
fn loads_are_wide_only_where_every_row_is_aligned() {
    let unit = |dtype, shape: [usize; 2], stride, offset| {
        load_sizes(&planned(ROOMY, dtype, 200_000, |flat| flat.as_strided(shape, [stride, 1], offset)?.copy()).unwrap())
    };
    assert_eq!(unit(DType::F32, [3, 8], 12, 4), [16]);
    assert_eq!(unit(DType::F32, [3, 8], 12, 2), [4]);
    assert_eq!(unit(DType::F32, [3, 8], 13, 0), [4]);
    assert_eq!(unit(DType::F32, [4, 7], 7, 0), [16], "merged rows are one run");
    assert_eq!(unit(DType::U8, [3, 32], 48, 16), [16]);
    assert_eq!(unit(DType::F64, [3, 2778], 2780, 0), [16]);
    assert_eq!(unit(DType::F64, [3, 2778], 2779, 0), [8], "the second row starts 8 bytes off");
    assert_eq!(unit(DType::F32, [1, 100_001], 0, 0), [16, 4], "a long run is wide up to its tail");
}

#[test]
fn long_work_is_split_into_short_launches() {
    let launches = |capacity, work: fn(Tensor) -> Result<Tensor>| {
        let log = planned(Limits { capacity, ..ROOMY }, DType::F32, 1 << 20, |flat| work(flat.view([1024, 1024])?));
        log.unwrap().kernels.len()
    };
    let (product, power) = (|x: Tensor| x.matmul(&x), |x: Tensor| x.pow(&x));
    let emulated = Capacity::SOFTWARE.emulating([32, 64]);
    let capacities = [Capacity::UNLIMITED, Capacity::INTEGRATED, Capacity::SOFTWARE, emulated];
    assert_eq!(capacities.map(|capacity| launches(capacity, product)), [1, 1, 2, 64]);
    assert!(launches(emulated, power) > 1 && launches(emulated, |x| x.add(&x)) == 1);
}

#[test]
fn transposes_are_tiled_on_gpus() {
    let copy =
        |limits| planned(limits, DType::F32, 4096, |flat| flat.view([64, 64])?.transpose(0, 1)?.contiguous()).unwrap();
    assert_eq!(families(&copy(ROOMY)), ["transpose"]);
    assert_eq!(families(&copy(Limits { gpu_shaped: false, ..ROOMY })), ["map"]);
}

#[test]
fn an_expression_is_one_kernel_with_no_temporary() {
    let run = |work: fn(&Tensor) -> Result<()>| {
        let log = planned(ROOMY, DType::F32, 60_000, |flat| work(&flat.view([3, 50, 20, 20])?)).unwrap();
        (families(&log).join(" "), log.allocations)
    };
    assert_eq!(run(|all| all.select(0, 0)?.assign(all.select(0, 1)? * 2.0 + all.select(0, 2)?)), ("map".into(), 0));
    assert_eq!(run(|all| all.mul_(all)), ("map".into(), 0));
    assert_eq!(
        run(|all| all.narrow(3, 0, 10)?.add_(all.narrow(3, 10, 10)?)),
        ("map".into(), 0),
        "interleaved, yet disjoint"
    );
    assert_eq!(run(|all| all.add_(all.transpose(2, 3)?)), ("map transpose".into(), 1), "overlapping, so copied first");
    let inner_products = |all: &Tensor| {
        let corner = all.select(0, 0)?.narrow(1, 0, 13)?.narrow(2, 0, 7)?;
        (corner * all.as_strided([50, 1, 1], [1, 0, 0], 0)?).sum(0, false).map(drop)
    };
    assert_eq!(run(inner_products), ("reduce_lanes".into(), 1));
    assert_eq!(run(|all| all.transpose(2, 3)?.matmul(&all.select(0, 1)?).map(drop)), ("matmul_tiled".into(), 1));
}

#[test]
fn a_new_size_or_scalar_is_the_same_kernel() {
    let kernels = |len, factor: f64| planned(ROOMY, DType::F32, len, |flat| flat.mul(factor)).unwrap().kernels;
    assert_eq!(kernels(8, 2.), kernels(4000, -0.1));
    assert!(matches!(&kernels(8, 2.)[..], [kernel] if matches!(kernel.pattern, Pattern::Map { .. })));
}

#[test]
fn a_plan_serves_every_op_that_differs_only_in_buffers_and_numbers() {
    /// For each op, the index of the first op that had the same plan.
    fn firsts(work: impl FnOnce(Tensor) -> Result<()>) -> Vec<usize> {
        let plans = planned(ROOMY, DType::F32, 64, work).unwrap().plans;
        plans.iter().map(|plan| plans.iter().position(|first| first == plan).unwrap()).collect()
    }
    assert_eq!(firsts(|x| x.mul(2.0)?.mul(3.0)?.mul(-1).map(drop)), [0, 0, 0]);
    let part = |x: &Tensor, start| x.narrow(0, start, 8)?.mul(2.0).map(drop);
    assert_eq!(firsts(|x| [0, 1, 0, 1].into_iter().try_for_each(|start| part(&x, start))), [0, 1, 0, 1], "alignment");
    let shared = |x: Tensor| {
        let y = x.mul(2.0)?;
        x.assign(&x * 2.0)?;
        y.assign(&x * 2.0)
    };
    assert_eq!(firsts(shared), [0, 1, 0], "which operands share a buffer");

    let products = |flat: Tensor| {
        let matrices = [[3, 5], [6, 2], [3, 6]].map(|lengths| banded(&lengths, 1, 8, &flat).unwrap());
        let x = flat.view([8, 8])?;
        matrices.iter().chain(&matrices).try_for_each(|matrix| matrix.matmul(&x).map(drop))
    };
    let &[.., first, same_work, more_entries] = &firsts(products)[..] else { unreachable!() };
    assert!(first == same_work && first != more_entries, "a pattern's shape of work");
}

/// The kernels of a product with a batch of rows of these lengths, once it has been compressed.
fn repeated(
    limits: Limits,
    lengths: &[usize],
    dense: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Vec<(Pattern, usize)>> {
    let (device, log) = watch(backends::open(Backend::Cpu, 0)?, limits);
    let flat = Tensor::arange(70_000 * 8, DType::F64, &device)?;
    let dense = dense(&flat)?;
    let sparse = banded(lengths, lengths.len(), dense.shape()[1], &flat)?;
    _ = sparse.matmul(&dense)?;
    *log.lock() = Log::default();
    _ = copies::forbid(|| sparse.matmul(&dense))?;
    Ok(log.lock().kernels.iter().map(|kernel| (kernel.pattern, kernel.width)).collect())
}

#[test]
fn a_whole_sparse_batch_is_one_launch_sequence_with_no_copy() {
    use Pattern::{SparseColumns, SparseMerge, SparseStream};
    let kernels = |lengths: &[usize], columns: usize| {
        repeated(ROOMY, lengths, |flat| flat.view([1, 70_000, 8])?.narrow(2, 0, columns)).unwrap()
    };
    assert_eq!(kernels(&[256; 50], 1), [(SparseStream, 1)]);
    assert_eq!(kernels(&[257; 50], 6), [(SparseColumns, 2), (SparseMerge, 1)]);
    assert_eq!(kernels(&[65_537, 0], 5), [(SparseColumns, 1), (SparseMerge, 1), (SparseMerge, 1)]);
    let broadcast = repeated(ROOMY, &[9], |flat| flat.view([700, 100, 8])).unwrap();
    assert_eq!(broadcast, [(SparseColumns, 2)], "one matrix for 700 batches");
}

const NARROW: Limits = Limits { window_bytes: 1 << 16, ..ROOMY };

#[test]
fn the_terms_that_a_row_may_select_must_fit_a_window_column_by_column() {
    let product = |shape: [usize; 3], strides: [usize; 3]| {
        repeated(NARROW, &vec![2; shape[0]], |flat| flat.as_strided(shape, strides, 0))
    };
    assert_eq!(product([4, 1500, 5], [7500, 5, 1]).unwrap().len(), 4);
    assert_eq!(product([1, 6000, 5], [0, 1, 6000]).unwrap().len(), 5);
    let error = product([2, 3000, 5], [15_000, 5, 1]).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.to_string().contains("would span 119968 bytes") && error.to_string().contains("65536"), "{error}");
}

#[test]
fn a_sum_is_gathered_only_if_it_cannot_be_split() {
    let run = |shape: [usize; 2], work: fn(Tensor) -> Result<Tensor>| {
        let (log, report) =
            copies::record(|| planned(NARROW, DType::F32, shape[0] * shape[1], |flat| work(flat.view(shape)?)));
        let launches = log.unwrap().kernels.len();
        assert!(launches <= shape[0] * shape[1] / 256, "{launches} launches for {shape:?}");
        report.bytes()
    };
    assert_eq!(run([3, 40_000], |x| x.sum(1, false)), 0);
    assert_eq!(run([5000, 12], |x| x.sum(0, false)), 0);
    assert_eq!(run([5000, 12], |x| x.narrow(1, 0, 5)?.sum((), false)), 0);
    assert_eq!(run([5, 20_000], |x| x.narrow(1, 0, 2048)?.sum((), false)), 0);
    assert_eq!(run([3, 40_000], |x| x.sum(0, false)), 480_000);
    assert_eq!(run([2, 16_300], |x| x.sum(0, false)), 130_400, "it would fit, a few columns at a time");
    assert_eq!(run([300, 301], |x| x.transpose(0, 1)?.sum((), false)), 361_200);
    assert_eq!(run([3, 40_000], |x| x.cumsum(0)), 960_000);
    assert_eq!(run([300, 300], |x| x.select(0, 0)?.matmul(&x)), 360_000);

    let forbidden = copies::forbid(|| planned(NARROW, DType::F32, 120_000, |flat| flat.view([3, -1])?.sum(0, false)));
    assert_eq!(forbidden.err().unwrap().kind(), ErrorKind::Copy);
}

#[test]
fn a_formula_over_rows_takes_the_most_numbers_and_a_temporary_that_spans_several_windows() -> Result<()> {
    for numbers in [32, 40] {
        let variance = |device: &Device| {
            let x = Tensor::arange(1 << 16, DType::F64, device)?.view([2048, 32])?;
            let y = x.to_dtype(DType::U8)?.view([32, 2048])?.t()?;
            let shifted = (0..numbers).fold(y.expr().to_dtype(DType::F64), |y, at| y + (f64::from(at) + 0.5));
            (x.expr() + shifted).var(1, 1, false)?.digest()
        };
        let (device, log) = watch(backends::open(Backend::Cpu, 0)?, Limits { window_bytes: 140_032, ..ROOMY });
        assert_eq!(variance(&device)?, variance(&Device::new(Backend::Cpu)?)?);
        assert!(families(&log.lock()).contains(&"rows"));
    }
    Ok(())
}
