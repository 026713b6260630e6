//! Helpers for the ops that wait for a device. Each such op is a future, and its blocking form is a thin wrapper.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::pin,
    task::{Context, Poll, Waker},
};

use super::error::{Error, error};

thread_local! {
    static IS_BLOCKING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a future as a blocking call. There each wait blocks the thread or fails, so one poll completes it.
pub(crate) fn complete<T>(future: impl Future<Output = T>) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_BLOCKING.set(self.0);
        }
    }
    let _scope = Restore(IS_BLOCKING.replace(true));
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("inside a blocking call, a wait blocks"),
    }
}

/// Whether this thread is inside [`complete`], where a future must not yield.
pub(crate) fn is_blocking() -> bool {
    IS_BLOCKING.get()
}

/// The error of a blocking call in a browser.
pub(crate) fn would_block() -> Error {
    error!(WouldBlock, "it waits for the GPU, and a browser cannot block. Await the form of it that ends in `_async`")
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
