//! Every `async` form beside its blocking one. The library's tests run this natively, and the page's tests in a browser.

use std::task::{Context, Poll, Waker};

use super::lockstride::{
    Backend, DType, Device, Digest, ErrorKind, Generator, PreparedIndex, Reduce, Result, SparseTensor, Tensor,
    defer_checks, kernel::Kernel, nn,
};

/// What a call gave, as tensors.
trait Outcome {
    fn tensors(self) -> Result<Vec<Tensor>>;
}

impl Outcome for Tensor {
    fn tensors(self) -> Result<Vec<Tensor>> {
        Ok(vec![self])
    }
}

impl Outcome for SparseTensor {
    fn tensors(self) -> Result<Vec<Tensor>> {
        Ok(vec![self.indices()?, self.values()?])
    }
}

impl Outcome for () {
    fn tensors(self) -> Result<Vec<Tensor>> {
        Ok(Vec::new())
    }
}

/// Makes each call, in its blocking form or else its `async` one, and gives the digests of all that they make or write to.
pub async fn digests(device: &Device, blocks: bool) -> Result<Vec<(&'static str, Digest)>> {
    let random = &mut Generator::new(1);
    let (x, target) = (Tensor::rand([9, 9], DType::F32, random, device)?, Tensor::zeros([9, 9], DType::F32, device)?);
    let coordinates = Tensor::randint(0, 9, [2, 9], DType::I64, random, device)?;
    let (index, places, row, mask) =
        (coordinates.select(0, 0)?, coordinates.repeat([4, 1])?, x.select(0, 0)?, x.gt(0.6)?);
    let mut all = Vec::new();
    macro_rules! call {
        ($($receiver:ident $blocking:ident $awaited:ident $arguments:tt)+) => {$(
            call!(@note $blocking if blocks { $receiver.$blocking $arguments } else { $receiver.$awaited $arguments.await });
        )+};
        ($($owner:ident::$blocking:ident $awaited:ident $arguments:tt)+) => {$(
            call!(@note $blocking if blocks { $owner::$blocking $arguments } else { $owner::$awaited $arguments.await });
        )+};
        (@note $name:ident $outcome:expr) => {
            for tensor in $outcome?.tensors()?.iter().chain([&target]) {
                all.push((stringify!($name), tensor.digest_async().await?));
            }
        };
    }
    // Each call gets a new pattern, since only the first use of one waits.
    let matrix = || SparseTensor::from_coo_async(&coordinates, &row, [9, 9]);
    macro_rules! on_a_matrix {
        ($($blocking:ident $awaited:ident $arguments:tt)+) => {$(
            let new = matrix().await?;
            call!(new $blocking $awaited $arguments);
        )+};
    }
    let (other, prepared) = (matrix().await?.t()?, PreparedIndex::new_async(&index, 9).await?);
    let (listed, cpu) = (other.to_csr()?, Device::new(Backend::Cpu)?);
    call! {
        index unique unique_async()
        mask nonzero nonzero_async()
        x to_device to_device_async(&cpu)
        x index_select index_select_async(0, &index)
        x gather gather_async(0, &places)
        x take_along_dim take_along_dim_async(&places, 0)
        x index index_async(&[&mask])
        x masked_select masked_select_async(&mask)
        x repeat_interleave repeat_interleave_async(&index, 0)
        x multinomial multinomial_async(3, false, random)
        target index_add_ index_add_async_(0, &index, &x)
        target index_add index_add_async(0, &index, &x)
        target index_add_prepared_ index_add_prepared_async_(1, &prepared, &x)
        target index_reduce_prepared_ index_reduce_prepared_async_(0, &prepared, &x, Reduce::Amax, true)
        target index_reduce_ index_reduce_async_(0, &index, &x, Reduce::Mean, false)
        target index_reduce index_reduce_async(0, &index, &x, Reduce::Mean, false)
        target index_put_ index_put_async_(&[&index], &x, true)
        target index_put index_put_async(&[&index], &x, true)
        target scatter_ scatter_async_(0, &places, &x)
        target scatter scatter_async(0, &places, &x)
        target scatter_add_ scatter_add_async_(0, &places, &x)
        target scatter_add scatter_add_async(0, &places, &x)
        target scatter_reduce_ scatter_reduce_async_(0, &places, &x, Reduce::Amax, true)
        target scatter_reduce scatter_reduce_async(0, &places, &x, Reduce::Amax, true)
        target to_sparse to_sparse_async()
    }
    call! {
        SparseTensor::from_coo from_coo_async(&coordinates, &row, [9, 9])
        SparseTensor::from_csr from_csr_async(&listed.pointers, &listed.indices, &listed.values, [9, 9])
        SparseTensor::from_csc from_csc_async(&listed.pointers, &listed.indices, &listed.values, [9, 9])
        SparseTensor::one_hot one_hot_async(&index, 9, DType::F32)
        SparseTensor::eye eye_async(9, DType::F32, device)
        nn::embedding embedding_async(&index, &x)
        nn::cross_entropy cross_entropy_async(&x, &index, nn::CrossEntropyOptions::new())
    }
    on_a_matrix! {
        matmul matmul_async(&x)
        matmul_reduce matmul_reduce_async(&x, Reduce::Mean)
        matmul_into matmul_into_async(&x, &target)
        sparse_matmul sparse_matmul_async(&other)
        add add_async(&other)
        sub sub_async(&other)
        select select_async(0, 2)
        index_select index_select_async(0, &index)
        sum sum_async(0, false)
        mean mean_async(1, false)
        amax amax_async(0, false)
        amin amin_async(1, false)
        softmax softmax_async(1)
        log_softmax log_softmax_async(0)
        to_device to_device_async(&cpu)
    }
    let (batch, columns) = (SparseTensor::stack(&[&other], 0)?, x.unsqueeze(0)?);
    call!(batch bmm bmm_async(&columns));
    call!(@note unique_all index.unique_all_async().await.map(|all| all.counts));
    // These never wait for a GPU, and a dense tensor times a sparse one does not once that orientation is compressed.
    let _ = other.t()?.matmul_async(&x).await?;
    call!(@note matmul x.matmul(&other));
    call!(@note sort x.sort(1, true).map(|(values, _)| values));
    call!(@note topk x.topk(2, 1, true).map(|(values, _)| values));
    call!(@note isin index.isin(&places));
    Ok(all)
}

/// Checks what differs between awaiting and blocking. `can_block` is false for a browser's GPU, and `pause` lets the device work.
pub async fn check_waits<F: Future>(device: &Device, can_block: bool, pause: impl Fn() -> F) -> Result<()> {
    let table = Tensor::arange(10, DType::F32, device)?;
    let (mut pair, last) = ([0f32; 2], table.select(0, 9)?);
    table.slice(0, 1, None, 5)?.copy_to_slice_async(&mut pair).await?;
    assert_eq!((pair, last.item_async::<f32>().await?), ([1., 6.], 9.));

    let wrong = Tensor::from_slice(&[3, 10], 2, device)?;
    let error = table.index_select_async(0, &wrong).await.unwrap_err();
    assert_eq!((error.kind(), error.op()), (ErrorKind::Index, "index_select"));

    let rows = defer_checks(|| table.index_select(0, &wrong))?;
    if !can_block {
        for error in [rows.to_vec::<f32>().unwrap_err(), device.synchronize().unwrap_err(), table.unique().unwrap_err()]
        {
            assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}");
        }
    }
    // The refused calls have not lost the deferred check, and it is reported once.
    assert_eq!(rows.to_vec_async::<f32>().await.unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(rows.to_vec_async::<f32>().await?, [3., 9.]);
    let _ = defer_checks(|| table.index_select(0, &wrong))?;
    assert_eq!(device.synchronize_async().await.unwrap_err().kind(), ErrorKind::Index);
    // A read that is dropped at any of its waits loses no check either.
    for polls in 1..4 {
        let _ = defer_checks(|| table.index_select(0, &wrong))?;
        let (mut read, mut result) = (Box::pin(rows.to_vec_async::<f32>()), Poll::Pending);
        for _ in 0..polls {
            if result.is_pending() {
                result = read.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                pause().await;
            }
        }
        drop(read);
        let result = if let Poll::Ready(result) = result { result } else { rows.to_vec_async().await };
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Index);
    }

    // A launch waits to learn of any bad index. One that is refused has not run.
    let builder = Kernel::builder("count").output("out", DType::F32, 1).wgsl("out_set(0u, out_get(0u) + 1.0);");
    // SAFETY: it reaches memory only through its accessor.
    let count = unsafe { builder.cuda("out.set(0, out.get(0) + 1.0f);") }.build()?;
    if device.backend() != Backend::Cpu {
        assert_eq!(count.launch(1, &[&table]).is_ok(), can_block);
        count.launch_async(1, &[&table]).await?;
        assert_eq!(table.select(0, 0)?.item_async::<f32>().await?, if can_block { 2. } else { 1. });
    }
    device.ticket()?.await?;
    device.release_cache()
}
