//! Holds the ops that matter most on a GPU to their numbers of launches, kernels and threads.

use std::collections::HashSet;

use super::plans::{Log, ROOMY, watch};
use crate::{
    Backend, DType, Device, Generator, PreparedIndex, Result, SparseTensor, Tensor, backends,
    plan::gpu::GROUP,
    profile::{self, Kind},
};

/// What a GPU would launch for `work`, and how often the host would wait for it.
fn launched<I, T>(
    is_dry: bool,
    inputs: impl FnOnce(&Device) -> Result<I>,
    work: impl FnOnce(I) -> Result<T>,
) -> (Log, u64) {
    let (device, log) = watch(backends::open(Backend::Cpu, 0).unwrap(), ROOMY);
    let inputs = inputs(&device).unwrap();
    *log.lock() = Log::default();
    log.lock().is_dry = is_dry;
    let (_, profile) = profile::record(|| work(inputs)).unwrap();
    let reads = profile.entries().iter().filter(|entry| entry.kind == Kind::Download);
    (std::mem::take(&mut log.lock()), reads.map(|entry| entry.count).sum())
}

fn on_zeros(shape: &[usize], work: fn(Tensor) -> Result<Tensor>) -> Log {
    launched(true, |device| Tensor::zeros(shape, DType::F32, device), work).0
}

fn below(bound: usize, shape: &[usize], device: &Device) -> Result<Tensor> {
    Tensor::randint(0, bound, shape, DType::I64, &mut Generator::new(1), device)
}

#[test]
fn an_op_on_64_mebibytes_has_enough_threads_to_fill_a_gpu() {
    let ops: [fn(Tensor) -> Result<Tensor>; 12] = [
        |x| x.select(0, 0)?.matmul(&x),
        |x| x.matmul(&x.select(0, 0)?),
        |x| x.narrow(0, 0, 8)?.matmul(&x),
        |x| x.view(-1)?.matmul(&x.view(-1)?),
        |x| x.t()?.contiguous(),
        |x| x.sum(0, false),
        |x| x.sum(1, false),
        |x| x.sum((), false),
        |x| x.cumsum(0),
        |x| x.cumsum(1),
        |x| x.softmax(1),
        |x| x.var(1, 1, false),
    ];
    for (at, op) in ops.into_iter().enumerate() {
        let groups = on_zeros(&[4096, 4096], op).groups;
        assert!(groups[0] as usize * GROUP >= 65_536, "op {at} has {groups:?} workgroups");
    }
}

#[test]
fn dense_ops_take_few_launches() {
    let rows: [fn(Tensor) -> Result<Tensor>; 4] =
        [|x| x.softmax(1), |x| x.log_softmax(1), |x| x.var(1, 1, false), |x| x.norm(2.0, 1, false)];
    assert_eq!(rows.map(|op| on_zeros(&[4096, 2048], op).kernels.len()), [1; 4]);
    assert_eq!(on_zeros(&[1 << 20], |x| x.cumsum(0)).kernels.len(), 3);
    let sort = on_zeros(&[1 << 20], |x| Ok(x.sort(0, false)?.0));
    assert!(sort.kernels.len() <= 15, "{:?}", Vec::from_iter(sort.kernels.iter().map(|kernel| kernel.family())));
}

#[test]
fn sparse_ops_take_few_launches() {
    let entries = |device: &Device| Ok((below(100, &[2, 20_000], device)?, Tensor::ones(20_000, DType::F32, device)?));
    let built = |(indices, values)| SparseTensor::from_coo(&indices, &values, [100, 100]);
    let launches = launched(false, entries, built).0.kernels.len();
    assert!(launches <= 25, "from_coo takes {launches}");

    let graph = |device: &Device| Ok((built(entries(device)?)?, Tensor::ones([100, 64], DType::F32, device)?));
    assert_eq!(launched(false, graph, |(graph, x)| graph.sampled_matmul(&x, &x.t()?)).0.kernels.len(), 1);

    let terms = |device: &Device| {
        let (indices, values) = entries(device)?;
        let index = indices.select(0, 0)?;
        Ok((Tensor::zeros(100, DType::F32, device)?, PreparedIndex::new(&index, 100)?, index, values))
    };
    let (log, waits) = launched(false, terms, |(x, _, index, values)| x.index_add_(0, &index, &values));
    assert!(log.kernels.len() <= 20 && waits > 0, "index_add_ takes {}", log.kernels.len());
    let (log, waits) = launched(false, terms, |(x, prepared, _, values)| x.index_add_prepared_(0, &prepared, &values));
    assert_eq!((log.kernels.len(), waits), (2, 0));
}

#[test]
fn a_first_product_compiles_few_kernels() {
    let inputs = |device: &Device| {
        let one_hot = SparseTensor::one_hot(&below(100, &[50, 4125], device)?, 100, DType::F64)?;
        Ok((one_hot, Tensor::ones([4125, 1], DType::F64, device)?.expand([50, 4125, 1])?))
    };
    let kernels: HashSet<_> =
        launched(false, inputs, |(g, x)| g.transpose(1, 2)?.bmm(&x)).0.kernels.into_iter().collect();
    assert!(kernels.len() <= 12, "{:?}", Vec::from_iter(kernels.iter().map(|kernel| kernel.family())));
}
