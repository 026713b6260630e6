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

use cudarc::driver::sys;

use super::{driver::Context, event::Event};
use crate::{backends::executor::TimestampQuery, base::error::Result};

/// The timeout of [`hold`], so that a launch which itself waits for the stream cannot deadlock.
const LONGEST_HOLD: Duration = Duration::from_millis(2);

/// A host callback that blocks the stream until `is_queued` is set.
///
/// # Safety
/// `is_queued` is a raw `Arc<AtomicBool>`, whose reference this call takes over.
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
pub(super) fn time(context: &Arc<Context>, launch: impl FnOnce() -> Result<()>) -> Result<TimestampQuery> {
    let (events, is_queued) = ([Event::new(context)?, Event::new(context)?], Arc::new(AtomicBool::new(false)));
    // SAFETY: the function makes no call of CUDA, and takes over the reference.
    context.enter("cuLaunchHostFunc", || unsafe {
        sys::cuLaunchHostFunc(context.stream, Some(hold), Arc::into_raw(Arc::clone(&is_queued)).cast_mut().cast())
            .result()
    })?;
    let queued = events[0].record().and_then(|()| launch()).and_then(|()| events[1].record());
    is_queued.store(true, Ordering::Release);
    queued.map(|()| Box::new(events) as TimestampQuery)
}

pub(super) fn read(context: &Context, queries: &[TimestampQuery]) -> Result<Vec<Range<Duration>>> {
    context.wait()?;
    let pairs: Vec<&[Event; 2]> =
        queries.iter().map(|query| query.downcast_ref().expect("this executor made it")).collect();
    // CUDA gives elapsed times as f32, so each duration is measured directly, not as a difference of two large offsets.
    let range = |[start, end]: &&[Event; 2]| {
        let from = start.since(&pairs[0][0])?;
        Ok(from..from + end.since(start)?)
    };
    pairs.iter().map(range).collect()
}
