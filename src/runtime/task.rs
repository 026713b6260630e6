//! The future of a public op that waits. Each poll is a public call of its own, between which other work may use the device.

use std::{
    panic::Location,
    pin::Pin,
    task::{Context, Poll},
};

use super::{Device, stamps::Operands};
use crate::{
    base::{error::Result, future::is_blocking},
    observe::call::{self, Call},
};

pin_project_lite::pin_project! {
    struct Task<'a, F> {
        // The device whose lock each poll holds.
        device: Option<&'a Device>,
        call: Call,
        operands: Option<Operands>,
        #[pin]
        steps: F,
    }
}

/// The `async` form of [`named`](call::named). It fails if a tensor that `steps` has used is written to while it waits, since its
/// later steps rely on what the earlier ones checked.
#[track_caller]
pub(crate) fn named_async<T>(
    op: &'static str,
    steps: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    Task { device: None, call: (op, Location::caller()), operands: None, steps }
}

impl Device {
    /// As [`named_async`], with no other thread's op between the steps of one poll.
    #[track_caller]
    pub(crate) fn call_async<T>(
        &self,
        op: &'static str,
        steps: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        Task { device: Some(self), call: (op, Location::caller()), operands: None, steps }
    }
}

impl<T, F: Future<Output = Result<T>>> Future for Task<'_, F> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let (mut task, mut output) = (self.project(), None);
        advance(*task.call, *task.device, task.operands, &mut || {
            if let Poll::Ready(result) = task.steps.as_mut().poll(context) {
                output = Some(result?);
            }
            Ok(())
        })?;
        output.map(Ok).map_or(Poll::Pending, Poll::Ready)
    }
}

/// Runs the steps of one poll. It is not generic, so that it is compiled once for all ops.
fn advance(
    call: Call,
    device: Option<&Device>,
    operands: &mut Option<Operands>,
    steps: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    let mut watched = || if is_blocking() { steps() } else { operands.get_or_insert_default().watch(&mut *steps) };
    call::within(call, || match device {
        Some(device) => device.atomically(watched),
        None => watched(),
    })
}
