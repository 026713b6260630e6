//! Collects one thread's events for `profile::record`. The runtime calls its hooks around each op, transfer and wait.
//! With no scope open, each hook only reads a flag.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    fmt,
    sync::Arc,
    time::Duration,
};

use web_time::Instant;

use super::Device;
use crate::{
    backends::executor::{MAX_TIMESTAMP_QUERIES, TimestampQuery},
    base::error::{Result, error},
    ir::Op,
    observe::{
        call::{self, OnExit, Span},
        copies::{self, Reason},
    },
    plan::{Submission, gpu::Launch},
};

/// The kind of work that was timed. Kernels are timed by their device and the rest by the host, so the two overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Running a kernel.
    Kernel,
    /// Compiling a kernel, or loading it from the cache on disk.
    Compile,
    /// The rest of a call that launched kernels: checking, planning, allocating and queueing.
    Launch,
    /// Moving bytes to the device.
    Upload,
    /// Moving bytes from the device, to the host or to another device.
    Download,
    /// Waiting for the device.
    Wait,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kernel => "kernel",
            Self::Compile => "compilation",
            Self::Launch => "launch overhead",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Wait => "waiting",
        })
    }
}

#[derive(Clone)]
pub(crate) struct Event {
    pub kind: Kind,
    pub name: Arc<str>,
    pub op: &'static str,
    pub device: Device,
    pub copy: Option<Reason>,
    pub bytes: u64,
    pub launches: u64,
    pub start: Instant,
    /// The duration. It is `None` for a kernel on a device that has no timestamps.
    pub length: Option<Duration>,
    /// The part of `length` that nested events account for. Until the event ends, this holds the value that the
    /// profiler's `nested` had at its start.
    pub nested: Duration,
}

#[derive(Default)]
struct Profiler {
    scopes: usize,
    events: Vec<Event>,
    /// The kernels whose timestamps have not been read yet, each with its index in `events`.
    pending: Vec<(usize, TimestampQuery)>,
    /// For the public call under way: the last device it used, its launches, and the host time of its nested events.
    device: Option<Device>,
    launches: u64,
    nested: Duration,
}

thread_local! {
    /// Whether events are being collected. It is false inside an event too, so that no time is counted twice.
    static ON: Cell<bool> = const { Cell::new(false) };
    static PROFILER: RefCell<Profiler> = RefCell::default();
}

pub(crate) fn is_on() -> bool {
    ON.get()
}

/// Appends an event, and returns its index.
fn push(event: Event) -> usize {
    PROFILER.with_borrow_mut(|profiler| {
        profiler.events.push(event);
        profiler.events.len() - 1
    })
}

impl Event {
    fn starting(kind: Kind, name: &str, device: &Device, bytes: u64) -> Self {
        Self {
            kind,
            name: name.into(),
            op: call::current().map_or("lockstride", |(op, _)| op),
            device: device.clone(),
            copy: copies::current().filter(|_| matches!(kind, Kind::Kernel | Kind::Upload | Kind::Download)),
            bytes,
            launches: 0,
            start: Instant::now(),
            length: None,
            nested: PROFILER.with_borrow(|profiler| profiler.nested),
        }
    }

    /// Ends an event that the host's clock times.
    fn end(mut self) {
        let length = self.start.elapsed();
        self.length = Some(length);
        PROFILER.with_borrow_mut(|profiler| {
            let before = self.nested;
            self.nested = std::mem::replace(&mut profiler.nested, before + length) - before;
        });
        push(self);
    }

    /// Returns a guard that ends the event when it is dropped.
    fn running(self) -> impl Any {
        ON.set(false);
        let mut event = Some(self);
        OnExit(move || {
            event.take().into_iter().for_each(Self::end);
            ON.set(true);
        })
    }
}

/// Times `work` by the host's clock.
pub(crate) fn on_host<T>(kind: Kind, device: &Device, bytes: usize, work: impl FnOnce() -> T) -> T {
    let _event = is_on().then(|| Event::starting(kind, "", device, bytes as u64).running());
    work()
}

fn observe(span: Span) -> Option<Box<dyn Any>> {
    match span {
        _ if !is_on() => None,
        Span::Call => {
            PROFILER
                .with_borrow_mut(|profiler| (profiler.device, profiler.launches, profiler.nested) = Default::default());
            Some(Box::new(Overhead(Instant::now())))
        }
        Span::Stall => {
            let device = PROFILER.with_borrow(|profiler| profiler.device.clone())?;
            Some(Box::new(Event::starting(Kind::Wait, "", &device, 0).running()))
        }
    }
}

/// A guard for one public call. When dropped, it records the host time that no other event covers as launch overhead.
struct Overhead(Instant);

impl Drop for Overhead {
    fn drop(&mut self) {
        let length = Some(self.0.elapsed());
        let call = PROFILER.with_borrow_mut(|profiler| (profiler.device.take(), profiler.launches, profiler.nested));
        if let (Some(device), launches, nested) = call {
            push(Event { start: self.0, length, launches, nested, ..Event::starting(Kind::Launch, "", &device, 0) });
        }
    }
}

/// Starts the event of an op's kernels, and adds its `launches` to the current call's count.
fn kernel(device: &Device, name: &str, bytes: u64, launches: usize) -> Event {
    PROFILER.with_borrow_mut(|profiler| {
        profiler.device = Some(device.clone());
        profiler.launches += launches as u64;
    });
    Event { launches: launches as u64, ..Event::starting(Kind::Kernel, name, device, bytes) }
}

/// Times an op that the host interprets, until the result is dropped.
pub(super) fn interpreting(device: &Device, op: &Op<'_>) -> impl Any + use<> {
    kernel(device, op.name(), op.bytes(), 1).running()
}

/// Queues a submission between timestamps, while a scope is open.
pub(super) fn submit(device: &Device, submission: Submission<'_>) -> Result<()> {
    let (launches, mut names) = (&submission.plan.launches, Vec::new());
    PROFILER.with_borrow_mut(|profiler| profiler.device = Some(device.clone()));
    for (at, Launch { code, .. }) in launches.iter().enumerate() {
        let compiling = Event::starting(Kind::Compile, code.name(), device, 0);
        if device.with_kernels(|executor| executor.compile(submission, at))? {
            compiling.end();
        }
        if !names.contains(&code.name()) {
            names.push(code.name());
        }
    }
    let bytes = submission.with_op(|op| op.bytes());
    let event = Event { nested: Duration::ZERO, ..kernel(device, &names.join(" + "), bytes, launches.len()) };
    let (query, place) = (device.with_kernels(|executor| executor.submit_timed(submission))?, push(event));
    let is_full = PROFILER.with_borrow_mut(|Profiler { pending, events, .. }| {
        pending.extend(query.map(|query| (place, query)));
        pending.iter().filter(|(place, _)| events[*place].device == *device).count() >= MAX_TIMESTAMP_QUERIES
    });
    // Collect from this device only: the caller may hold its lock, so locking another could deadlock.
    if is_full { collect(device) } else { Ok(()) }
}

/// Waits for a device, and fills in the times of its kernels.
fn collect(device: &Device) -> Result<()> {
    let (places, queries): (Vec<_>, Vec<_>) = PROFILER.with_borrow_mut(|Profiler { pending, events, .. }| {
        pending.extract_if(.., |(place, _)| events[*place].device == *device).unzip()
    });
    let times = on_host(Kind::Wait, device, 0, || device.with_kernels(|executor| executor.read_times(queries)))?;
    PROFILER.with_borrow_mut(|Profiler { events, .. }| {
        // The device's clock and the host's have no common origin, so place the kernels as early as their launch times
        // allow.
        let zero = places.iter().zip(&times).filter_map(|(&at, time)| events[at].start.checked_sub(time.start)).max();
        for (at, time) in places.into_iter().zip(times) {
            events[at].start = zero.map_or(events[at].start, |zero| zero + time.start);
            events[at].length = Some(time.end.saturating_sub(time.start));
        }
    });
    Ok(())
}

pub(crate) struct Scope {
    pub start: Instant,
    first: usize,
}

impl Scope {
    pub(crate) fn open() -> Result<Self> {
        let first = PROFILER.try_with(|profiler| {
            let mut profiler = profiler.borrow_mut();
            profiler.scopes += 1;
            profiler.events.len()
        });
        let first = first.map_err(|_| error!(Unavailable, "this thread is ending"))?;
        ON.set(true);
        call::OBSERVER.set(Some(observe));
        Ok(Self { start: Instant::now(), first })
    }

    pub(crate) fn close(&self) -> Result<Vec<Event>> {
        let unread = |Profiler { pending, events, .. }: &Profiler| Some(events[pending.last()?.0].device.clone());
        while let Some(device) = PROFILER.with_borrow(unread) {
            collect(&device)?;
        }
        Ok(PROFILER.with_borrow(|profiler| profiler.events[self.first..].into()))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        PROFILER.with_borrow_mut(|profiler| {
            profiler.scopes -= 1;
            if profiler.scopes == 0 {
                ON.set(false);
                call::OBSERVER.set(None);
                *profiler = Profiler::default();
            }
        });
    }
}
