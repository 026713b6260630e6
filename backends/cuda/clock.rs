//! Times kernels with CUDA events.

use std::{
    ffi::c_void,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use cudarc::driver::{result, sys};

use super::driver::Context;
use crate::{
    backends::executor::Stopwatch,
    base::error::{Result, error},
};

/// A launch that itself waits for the stream must not wait for ever.
const LONGEST_HOLD: Duration = Duration::from_millis(2);

struct Event {
    raw: sys::CUevent,
    context: Arc<Context>,
}

// SAFETY: an event belongs to its context, not to a thread.
unsafe impl Send for Event {}

impl Event {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let raw = context.enter("cuEventCreate", || result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT))?;
        Ok(Self { raw, context: Arc::clone(context) })
    }

    fn record(&self) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        self.context.enter("cuEventRecord", || unsafe { result::event::record(self.raw, self.context.stream) })
    }

    fn since(&self, earlier: &Self) -> Result<Duration> {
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

/// Keeps the stream still until `is_queued`.
///
/// # Safety
/// That is a raw `Arc<AtomicBool>`, whose reference this call takes over.
unsafe extern "C" fn hold(is_queued: *mut c_void) {
    // SAFETY: `time` gave up one reference for this call.
    let (is_queued, start) = (unsafe { Arc::from_raw(is_queued.cast::<AtomicBool>()) }, Instant::now());
    while !is_queued.load(Ordering::Acquire) && start.elapsed() < LONGEST_HOLD {
        std::hint::spin_loop();
    }
}

/// Puts an event on each side of what `launch` queues.
///
/// An idle GPU would pass the first at once, and the host's launch would count as the kernel's time. So the stream is
/// held until all three are queued.
pub(super) fn time(context: &Arc<Context>, launch: impl FnOnce() -> Result<()>) -> Result<Stopwatch> {
    let (events, is_queued) = ([Event::new(context)?, Event::new(context)?], Arc::new(AtomicBool::new(false)));
    // SAFETY: the function makes no call of CUDA, and takes over the reference.
    context.enter("cuLaunchHostFunc", || unsafe {
        sys::cuLaunchHostFunc(context.stream, Some(hold), Arc::into_raw(Arc::clone(&is_queued)).cast_mut().cast())
            .result()
    })?;
    let queued = events[0].record().and_then(|()| launch()).and_then(|()| events[1].record());
    is_queued.store(true, Ordering::Release);
    queued.map(|()| Box::new(events) as Stopwatch)
}

pub(super) fn read(context: &Context, stopwatches: &[Stopwatch]) -> Result<Vec<Range<Duration>>> {
    context.wait()?;
    let pairs: Vec<&[Event; 2]> =
        stopwatches.iter().map(|stopwatch| stopwatch.downcast_ref().expect("this executor made it")).collect();
    // The answers are f32, so a length is asked for by itself.
    let range = |[start, end]: &&[Event; 2]| {
        let from = start.since(&pairs[0][0])?;
        Ok(from..from + end.since(start)?)
    };
    pairs.iter().map(range).collect()
}
