//! Tests of an application's own CUDA context and stream. The simulator runs a stream only when something waits for it, so a missing
//! wait gives a wrong value or a fault there.

use std::{ffi::c_void, ptr};

use cudarc::driver::{result, sys};
use lockstride::{
    Backend, DType, Device, ErrorKind, Tensor,
    interop::{Foreign, cuda},
};

use crate::Outcome;

crate::tests![another_stream_waits_for_ours, ops_run_on_the_applications_stream];

/// Runs `body` with the primary context bound, and passes it that context and a new stream.
fn as_an_application(body: impl FnOnce(*mut c_void, sys::CUstream) -> Outcome) -> Outcome {
    // SAFETY: the driver has been started.
    let context = unsafe { result::primary_ctx::retain(result::device::get(0)?) }?;
    // SAFETY: the context is retained.
    unsafe { sys::cuCtxPushCurrent_v2(context) }.result()?;
    let outcome = body(context.cast(), result::stream::create(result::stream::StreamKind::NonBlocking)?);
    // SAFETY: this undoes the push.
    unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) }.result()?;
    outcome
}

/// # Safety
/// There are four integers at the address.
unsafe fn read(address: u64, stream: sys::CUstream) -> Result<[i32; 4], cudarc::driver::DriverError> {
    let mut values = [0; 4];
    // SAFETY: the caller's promise, and the copy is waited for.
    unsafe {
        result::memcpy_dtoh_async(&mut values, address, stream).and_then(|()| result::stream::synchronize(stream))
    }?;
    Ok(values)
}

fn another_stream_waits_for_ours(device: &Device) -> Outcome {
    as_an_application(|_, stream| {
        let x = Tensor::arange(4, DType::I32, device)?.mul(3)?;
        assert_ne!(cuda::stream(device)?, stream.cast());
        // SAFETY: the stream is alive, and `x` has four integers.
        unsafe {
            cuda::make_wait(stream.cast(), device)?;
            assert_eq!(read(x.data_ptr()?.addr() as u64, stream)?, [0, 3, 6, 9]);
        }
        assert_eq!(cuda::stream(&Device::new(Backend::Cpu)?).unwrap_err().kind(), ErrorKind::Device);
        Ok(())
    })
}

fn ops_run_on_the_applications_stream(own: &Device) -> Outcome {
    as_an_application(|context, stream| {
        // SAFETY: the context and the stream are never destroyed, and the memory is freed after its tensor is dropped.
        unsafe {
            let (device, address) = (cuda::device(context, stream.cast())?, result::malloc_sync(16)?);
            assert!(&device != own && cuda::stream(&device)? == stream.cast());
            result::memcpy_htod_async(address, &[1i32, 2, 3, 4], stream)?;
            let x = Foreign::new(address as *mut u8, 4, DType::I32).into_tensor((), &device)?;
            x.mul_(&x)?;
            assert_eq!(read(address, stream)?, [1, 4, 9, 16]);

            // Dropping the tensor waits for the work that still reads it.
            let sum = x.sum((), false)?;
            drop(x);
            result::free_sync(address)?;
            assert_eq!(sum.to_device(own)?.to_dtype(DType::I64)?.item::<i64>()?, 30);
            assert_eq!(cuda::device(ptr::null_mut(), stream.cast()).unwrap_err().kind(), ErrorKind::Argument);
        }
        Ok(())
    })
}
