//! CUDA events: marks in the stream, for timing kernels and for tickets.

use std::{sync::Arc, time::Duration};

use cudarc::driver::{DriverError, result, sys};

use super::driver::Context;
use crate::base::error::{Result, error};

pub(super) struct Event {
    raw: sys::CUevent,
    context: Arc<Context>,
}

// SAFETY: an event belongs to its context, not to a thread.
unsafe impl Send for Event {}
// SAFETY: the driver API is thread-safe.
unsafe impl Sync for Event {}

impl Event {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let raw = context.enter("cuEventCreate", || result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT))?;
        Ok(Self { raw, context: Arc::clone(context) })
    }

    pub(super) fn record(&self) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        self.context.enter("cuEventRecord", || unsafe { result::event::record(self.raw, self.context.stream) })
    }

    /// Has another stream's later work wait for it.
    ///
    /// # Safety
    /// The stream is alive.
    pub(super) unsafe fn hold_up(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        self.context.enter("cuStreamWaitEvent", || unsafe { sys::cuStreamWaitEvent(stream, self.raw, 0) }.result())
    }

    /// Whether the stream has passed it.
    pub(super) fn is_passed(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        self.context.enter("cuEventQuery", || match unsafe { result::event::query(self.raw) } {
            Err(DriverError(sys::CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            answer => answer.map(|()| true),
        })
    }

    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.context.enter("cuEventSynchronize", || unsafe { result::event::synchronize(self.raw) })
    }

    pub(super) fn since(&self, earlier: &Self) -> Result<Duration> {
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;
        // SAFETY: this is its signature in `cuda.h`. cudarc's binding wants a version that drivers before 12.8 lack.
        let elapsed = unsafe { sys::culib().get::<Elapsed>("cuEventElapsedTime") }
            .map_err(|why| error!(Driver, "the CUDA driver cannot time events: {why}"))?;
        let mut milliseconds = 0.0;
        // SAFETY: the pointer is valid, and both events are alive.
        let measure = || unsafe { elapsed(&mut milliseconds, earlier.raw, self.raw) }.result();
        self.context.enter("cuEventElapsedTime", measure)?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: nothing uses it again, and the driver keeps it for as long as the stream needs it.
        if let Err(why) = self.context.enter("cuEventDestroy", || unsafe { result::event::destroy(self.raw) }) {
            log::debug!("{why}");
        }
    }
}
