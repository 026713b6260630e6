//! The tests of the library that need WebAssembly. `page.test.js` calls each in a worker.

#[path = "../../src/testing/futures/forms.rs"]
mod forms;

#[allow(clippy::single_component_path_imports, reason = "`forms` takes the library from its parent")]
use lockstride;
use lockstride::{
    Backend, DType, Device, ErrorKind, Generator, Result, SparseTensor, Tensor,
    autograd::Var,
    conformance::internal::unblocked,
    io::LoadOptions,
    kernel::Kernel,
    train::{Adam, Optimizer, Parameters},
};
use wasm_bindgen::prelude::*;

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|why| why.kind())
}

#[wasm_bindgen]
pub async fn test_async_forms() -> Result<(), JsError> {
    assert_eq!(kind(Device::new(Backend::Wgpu)), Some(ErrorKind::WouldBlock));
    assert_eq!(kind(Device::best()), Some(ErrorKind::WouldBlock));
    assert_eq!(kind(Device::new_async(Backend::Cuda).await), Some(ErrorKind::Unavailable));
    let (cpu, gpu) = (Device::new(Backend::Cpu)?, Device::new_async(Backend::Wgpu).await?);
    assert_eq!(Device::new(Backend::Wgpu)?, gpu);
    // This waits for the queue, on a stand-in that has none of the device's deferred checks.
    let pause = || unblocked(&gpu, Device::synchronize);
    forms::check_waits(&cpu, true, pause).await?;
    forms::check_waits(&gpu, false, pause).await?;
    assert_eq!(forms::digests(&gpu, false).await?, forms::digests(&cpu, true).await?);

    // This read has three pieces, and neither starts nor ends on a word.
    let [here, there] =
        [&cpu, &gpu].map(|device| Tensor::arange(1 << 24, DType::I32, device)?.remainder(251)?.to_dtype(DType::I16));
    let [here, there] =
        [here?, there?].map(|part| Tensor::cat(&[&part, &part.narrow(0, 0, 9)?], 0)?.slice(0, 1, -2, 1));
    assert!(here?.to_vec::<i16>()? == there?.to_vec_async::<i16>().await?);

    // Two reads overlap in time, and a write under one of them is an error.
    let x = Tensor::arange(100_000, DType::I32, &gpu)?;
    let mut first = std::pin::pin!(x.to_vec_async::<i32>());
    assert!(first.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending());
    x.copy_from_slice(&vec![7; 100_000])?;
    assert_eq!(x.sum((), false)?.item_async::<i64>().await?, 700_000);
    assert_eq!(kind(first.await), Some(ErrorKind::InUse));
    Ok(())
}

/// An optimiser is a custom kernel, which has no threads to run on, and whose compiler's errors come late.
#[wasm_bindgen]
pub async fn test_training() -> Result<(), JsError> {
    let mut digests = Vec::new();
    for device in crate::devices().await {
        let mut parameters = Parameters::new();
        let weight: Var =
            parameters.insert("weight", Tensor::rand([4, 4], DType::F32, &mut Generator::new(1), &device)?)?;
        let optimizer = Optimizer::adam(&parameters, Adam::new(0.1))?;
        optimizer.step(&weight.matmul(&weight)?.sum((), false)?.backward()?)?;
        digests.push(weight.value().digest_async().await?);
    }
    assert_eq!(digests, [digests[0]; 2]);

    let gpu = Device::new(Backend::Wgpu)?;
    let (out, broken) = (Tensor::zeros(1, DType::F32, &gpu)?, Kernel::builder("broken").output("out", DType::F32, 1));
    assert_eq!(kind(broken.wgsl("nonsense").build()?.launch_async(1, &[&out]).await), Some(ErrorKind::Compile));
    assert_eq!(out.to_vec_async::<f32>().await?, [0.]);
    Ok(())
}

/// Sizes and counts that pass 32 bits are errors, or are computed in 64.
#[wasm_bindgen]
pub async fn test_limits() -> Result<(), JsError> {
    for device in crate::devices().await {
        let one = Tensor::ones(1, DType::F32, &device)?;
        assert_eq!(kind(Tensor::zeros(1u64 << 31, DType::U8, &device)), Some(ErrorKind::Limit));
        assert_eq!(kind(Tensor::zeros((1u64 << 32) + 1, DType::U8, &device)), Some(ErrorKind::Limit));
        assert_eq!(kind(Tensor::zeros(1 << 29, DType::F32, &device)), Some(ErrorKind::Limit));
        assert_eq!(kind(one.expand([1 << 16, 1 << 16])), Some(ErrorKind::Limit));
        assert_eq!(kind(one.select(0, 1u64 << 32)), Some(ErrorKind::Index));
        let wraps_to_0 = Tensor::from_slice(&[1i64 << 32], 1, &device)?;
        assert_eq!(kind(one.index_select_async(0, &wraps_to_0).await), Some(ErrorKind::Index));
        assert_eq!(one.expand(5)?.split((1u64 << 32) + 1, 0)?.len(), 1);
        assert_eq!(one.expand(5)?.chunk(1u64 << 32, 0)?.len(), 5);
        let counts = Tensor::from_slice(&[1 << 30; 4], 4, &device)?;
        assert_eq!(kind(one.expand(4)?.repeat_interleave_async(&counts, 0).await), Some(ErrorKind::Limit));

        // The linear indices of these entries pass 32 bits, and have the other order in their low halves.
        let indices = Tensor::from_slice(&[1i64 << 16, 1, 0, 5], [2, 2], &device)?;
        let wide = SparseTensor::from_coo_async(&indices, &one.expand(2)?, [(1 << 16) + 1, 1 << 16]).await?;
        assert_eq!(wide.indices()?.to_vec_async::<i64>().await?, [1, 1 << 16, 5, 0]);
        assert_eq!(wide.t()?.indices()?.to_vec_async::<i64>().await?, [0, 5, 1 << 16, 1]);
    }

    let cpu = Device::new(Backend::Cpu)?;
    // This product has 2^32 terms.
    let row = Tensor::ones([1, 1 << 12], DType::F32, &cpu)?.expand([1 << 10, -1])?;
    assert_eq!(row.matmul(&row.t()?)?.amin((), false)?.item::<f32>()?, 4096.);
    let (_, order) = Tensor::arange(32, DType::U8, &cpu)?.expand([1 << 21, 32])?.sort(1, true)?;
    assert_eq!(order.select(0, -1)?.narrow(0, 0, 2)?.to_vec::<i64>()?, [31, 30]);
    drop(order);
    // Each of these rows reads the whole table, which makes 2^32 elements.
    let (table, places) =
        (Tensor::arange(1 << 20, DType::I64, &cpu)?, Tensor::arange(1 << 12, DType::I64, &cpu)?.unsqueeze(1)?);
    assert_eq!(table.searchsorted(&places, false)?.digest()?, places.digest()?);
    assert_eq!(lockstride::nn::embedding(&places, &table.unsqueeze(1)?)?.squeeze(2)?.digest()?, places.digest()?);
    let hoard: Vec<_> = (0..5).map(|_| Tensor::zeros(1 << 30, DType::U8, &cpu)).collect();
    assert_eq!(hoard.into_iter().map(kind).next_back(), Some(Some(ErrorKind::OutOfMemory)));

    let load = |text: &str| kind(LoadOptions::new().load_bytes("a.mtx", text.as_bytes(), &cpu));
    assert_eq!(load("%%MatrixMarket matrix coordinate pattern general\n4294967297 1 1\n1 1\n"), Some(ErrorKind::Limit));
    assert_eq!(kind(LoadOptions::new().load("a.mtx", &cpu)), Some(ErrorKind::Io));
    Ok(())
}
