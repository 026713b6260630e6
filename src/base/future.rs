//! Helpers for the ops that wait for a device. Each such op is a future, and its blocking form is a thin wrapper.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Context, Poll, Waker},
};

use super::error::Result;

/// Runs an op's future inside a public blocking call. There each wait blocks the thread, so one poll completes it.
pub(crate) fn complete<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("inside a blocking call, a wait blocks"),
    }
}

/// Holds the guard that `enter` gives during each poll of `future`, so that a thread-local scope follows the future.
pub(crate) async fn scoped<T, Guard>(enter: impl Fn() -> Guard, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|context| {
        let _guard = enter();
        future.as_mut().poll(context)
    })
    .await
}
