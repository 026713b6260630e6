//! Tests that the future of a waiting op gives the same bits as its blocking form, and yields where that form blocks.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake},
    thread::{self, Thread},
};

use super::optional;
use crate::{Backend, DType, Device, Digest, Generator, Result, SparseTensor, Tensor};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The future's result, and how often it yielded.
fn drive<T>(future: impl Future<Output = T>) -> (T, usize) {
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    for yields in 0.. {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return (result, yields),
            Poll::Pending => thread::park(),
        }
    }
    unreachable!()
}

#[test]
fn a_waiting_op_is_a_future() -> Result<()> {
    for device in Backend::ALL.iter().filter_map(|backend| optional(&backend.to_string(), Device::new(*backend))) {
        let indices = Tensor::randint(0, 9, [2, 300], DType::I64, &mut Generator::new(1), &device)?;
        let values = Tensor::rand(300, DType::F32, &mut Generator::new(2), &device)?;
        let (found, yields) = drive(async {
            let matrix = SparseTensor::from_coo_async(&indices, &values, [9, 9]).await?;
            let digests = [
                indices.unique_async().await?.digest_async().await?,
                matrix.sum_async(0, false).await?.digest_async().await?,
            ];
            Result::<[Digest; 2]>::Ok(digests)
        });
        let matrix = SparseTensor::from_coo(&indices, &values, [9, 9])?;
        assert_eq!(found?, [indices.unique()?.digest()?, matrix.sum(0, false)?.digest()?]);
        // The simulator runs one command each time that it is asked, so it is never done at the first poll.
        assert!(yields > 0 || !device.info().is_simulated);
        assert!(yields == 0 || device.backend() != Backend::Cpu);
    }
    Ok(())
}
