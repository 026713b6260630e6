//! Tests that the future of a waiting op gives the same bits as its blocking form, and yields where that form blocks.

mod forms;

use std::{
    pin::pin,
    task::{Context, Waker},
};

use super::optional;
use crate::{self as lockstride, Backend, DType, Device, ErrorKind, Result, Tensor};

fn open(backend: Backend) -> Option<Device> {
    optional(&backend.to_string(), pollster::block_on(Device::new_async(backend)))
}

/// The bound shows that every form can move between the threads of an executor.
fn drive<T>(future: impl Future<Output = T> + Send) -> T {
    pollster::block_on(future)
}

#[test]
fn each_async_form_gives_the_bits_of_the_blocking_one() -> Result<()> {
    let expected = drive(forms::digests(&Device::new(Backend::Cpu)?, true))?;
    for device in [Backend::Cpu, Backend::Cuda].into_iter().filter_map(open) {
        assert_eq!(drive(forms::digests(&device, false))?, expected, "on {device}");
        #[cfg(feature = "conformance")]
        if device.backend() != Backend::Cpu {
            assert_eq!(drive(forms::digests(&crate::conformance::rerun::like_a_browser(&device), false))?, expected);
        }
    }
    Ok(())
}

#[test]
fn an_awaited_read_reports_deferred_checks_and_a_browser_refuses_to_block() -> Result<()> {
    for device in Backend::ALL.iter().copied().filter_map(open) {
        drive(forms::check_waits(&device, true, || async {}))?;
        #[cfg(feature = "conformance")]
        if device.backend() != Backend::Cpu {
            drive(forms::check_waits(&crate::conformance::rerun::like_a_browser(&device), false, || async {}))?;
        }
    }
    Ok(())
}

#[test]
fn a_write_to_an_operand_of_a_waiting_op_is_an_error() -> Result<()> {
    // The simulator runs one command each time that it is asked, so it is never done at the first poll.
    let Some(device) = open(Backend::Cuda).filter(|device| device.info().is_simulated) else { return Ok(()) };
    let (table, index) = (Tensor::arange(10, DType::F32, &device)?, Tensor::zeros(3000, DType::I64, &device)?);
    for (written, error) in [(Tensor::zeros(1, DType::I64, &device)?, None), (index.alias(), Some(ErrorKind::InUse))] {
        let mut rows = pin!(table.index_select_async(0, &index));
        assert!(rows.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        written.fill_(99)?;
        assert_eq!(drive(rows).err().map(|why| why.kind()), error);
    }
    Ok(())
}
