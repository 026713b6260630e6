//! Tickets, by which a caller learns that queued work is done, with or without blocking.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use super::{
    Device, capture,
    checks::{self, Check},
    profiler::{self, Kind},
};
use crate::{
    backends::executor::Fence,
    base::{
        error::{Result, error},
        future::{complete, would_block},
        sync::Mutex,
    },
    ir::Buffer,
    observe::call::named,
};

/// How often a helper thread polls the fence of an awaited ticket. It polls, since waiting would hold the device's
/// lock.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// A handle to all the work that was queued on a device before it was taken. Poll it, wait for it, or `await` it.
///
/// Later work does not delay it, so a program can queue the next batch and then wait for the one before. When it is
/// done, it reports the [deferred checks](crate::defer_checks) that its thread had queued before it. If there are any,
/// reading them does wait for later work.
///
/// ```
/// use lockstride::{DType, Device, Tensor};
///
/// let device = Device::best()?;
/// let total = Tensor::ones(1 << 16, DType::F32, &device)?.sum((), false)?;
/// let ticket = device.ticket()?;
/// while !ticket.is_done()? {
///     std::thread::yield_now(); // or do other work on the host
/// }
/// assert_eq!(total.item::<f32>()?, 65536.0); // this no longer waits for a kernel
/// # Ok::<(), lockstride::Error>(())
/// ```
#[must_use = "a ticket does nothing unless it is polled, waited for or awaited"]
pub struct Ticket {
    progress: Arc<Progress>,
    checks: Vec<Arc<Check>>,
    /// It takes the place of the fence and the checks on a device that cannot block.
    promise: Option<Mutex<Promise>>,
}

/// The work of a device that tells of its progress only through futures.
enum Promise {
    Pending(Pin<Box<dyn Future<Output = Result<()>> + Send>>),
    Settled(Result<()>),
}

impl Promise {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let result = match self {
            Self::Pending(future) => ready!(future.as_mut().poll(context)),
            Self::Settled(result) => result.clone(),
        };
        *self = Self::Settled(result.clone());
        Poll::Ready(result)
    }
}

/// What a ticket shares with its helper thread.
struct Progress {
    device: Device,
    /// `None` on the host, which has no queue.
    fence: Option<Fence>,
    /// The task to wake, for as long as a helper or a promise is watching the work.
    waker: Mutex<Option<Waker>>,
}

impl Progress {
    fn has_passed(&self, waits: bool) -> Result<bool> {
        let Some(fence) = &self.fence else { return Ok(true) };
        self.device.with_kernels(|executor| executor.has_passed(fence, waits))
    }

    /// Wakes the task once the fence is passed or has failed. It gives up if the ticket is dropped.
    fn watch(self: Arc<Self>) {
        while Arc::strong_count(&self) > 1 && matches!(self.has_passed(false), Ok(false)) {
            std::thread::sleep(POLL_INTERVAL);
        }
        let waker = self.waker.lock().take();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Device {
    /// Starts all the work that is queued, and gives a ticket for it.
    ///
    /// # Errors
    /// [`Driver`](crate::ErrorKind::Driver) if the device has failed.
    pub fn ticket(&self) -> Result<Ticket> {
        named("ticket", || {
            capture::refuse_waiting()?;
            let checks = self.atomically(|| checks::snapshots(self))?;
            let progress = |fence| Arc::new(Progress { device: self.clone(), fence, waker: Mutex::default() });
            if !self.0.properties.can_block {
                let done = self.with_kernels(|executor| executor.start_read(Buffer::none(), 0..0))?;
                let promise = Promise::Pending(Box::pin(async move {
                    done.await?;
                    checks::report(&checks).await
                }));
                return Ok(Ticket { progress: progress(None), checks: Vec::new(), promise: Some(Mutex::new(promise)) });
            }
            let fence = self.target().limits().map(|_| self.with_kernels(|executor| executor.fence())).transpose()?;
            Ok(Ticket { progress: progress(fence), checks, promise: None })
        })
    }
}

impl Ticket {
    /// Whether the work is done. It does not wait for that work.
    ///
    /// # Errors
    /// As for [`Device::synchronize`].
    #[doc(alias = "poll", alias = "query")]
    pub fn is_done(&self) -> Result<bool> {
        named("Ticket::is_done", || self.settle(false))
    }

    /// Waits until the work is done.
    ///
    /// # Errors
    /// As for [`Device::synchronize`].
    pub fn wait(self) -> Result<()> {
        named("Ticket::wait", || {
            profiler::on_host(Kind::Wait, &self.progress.device, 0, || self.settle(true).map(drop))
        })
    }

    fn settle(&self, waits: bool) -> Result<bool> {
        capture::refuse_waiting()?;
        if let Some(promise) = &self.promise {
            let waker = self.progress.waker.lock().clone().unwrap_or_else(|| Waker::noop().clone());
            return match promise.lock().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => result.map(|()| true),
                Poll::Pending if waits => Err(would_block()),
                Poll::Pending => Ok(false),
            };
        }
        let is_done = self.progress.has_passed(waits)?;
        if is_done {
            complete(checks::report(&self.checks))?;
        }
        Ok(is_done)
    }
}

/// A ticket can be awaited in any async executor, with the same result as [`wait`](Ticket::wait).
impl Future for Ticket {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.promise.is_some() {
            *self.progress.waker.lock() = Some(context.waker().clone());
            return if self.is_done()? { Poll::Ready(Ok(())) } else { Poll::Pending };
        }
        if self.is_done()? {
            return Poll::Ready(Ok(()));
        }
        let is_watched = self.progress.waker.lock().replace(context.waker().clone()).is_some();
        if !is_watched {
            let (progress, helper) =
                (Arc::clone(&self.progress), std::thread::Builder::new().name("lockstride-ticket".into()));
            let failed = |why| error!(Unavailable, "cannot start a thread: {why}").in_op("Ticket::poll");
            helper.spawn(|| progress.watch()).map_err(failed)?;
        }
        Poll::Pending
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("device", &self.progress.device).finish_non_exhaustive()
    }
}
