//! Deferred index checks, which run on the device and are reported at the next wait, so that a loop need not stop for
//! each. Index ops and custom kernels add them, and reads, `synchronize` and tickets report them.
//!
//! Each check has a *record*: a small zeroed buffer in which kernels keep the worst index that they have seen. All
//! calls from one source line with the same sizes share a record, so a loop of any length leaves few checks pending.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    Device, capture,
    profiler::{self, Kind},
    stamps,
};
use crate::{
    base::{
        dtype::DType,
        error::{Result, error},
        future,
        layout::Layout,
    },
    ir::{Buffer, Builder, Elementwise, Function, Op, Source, View},
    observe::call::{self, Call, set_for_scope},
};

/// The most checks that one thread leaves pending on a device. Before it adds another, it waits and reports them.
const MOST_PENDING: usize = 256;

/// Decodes a record's bytes, and returns the index error that they show, if any.
type Decoder = Arc<dyn Fn(&[u8]) -> Result<()> + Send + Sync>;

pub(crate) struct Check {
    device: Device,
    call: Option<Call>,
    /// The sizes that the indices are checked against. A snapshot has none, so no later call shares its record.
    key: Option<Vec<usize>>,
    record: Buffer,
    decode: Decoder,
    /// Whether it is a snapshot that has been read.
    is_spent: AtomicBool,
}

impl Check {
    /// Queues the move of the record's content to a new check, which later work cannot change.
    fn snapshot(&self) -> Result<Self> {
        static ZERO: LazyLock<Function> = LazyLock::new(|| {
            let mut builder = Builder::default();
            let zero = builder.scalar(0, DType::I32);
            builder.finish(zero)
        });
        let (device, words) = (&self.device, Layout::of(&[self.record.bytes() / DType::I32.size()])?);
        stamps::note_allocation(&self.record);
        let record = device.allocate(self.record.bytes(), 1)?;
        let [from, to] = [&self.record, &record].map(|buffer| View::new(buffer, &words, DType::I32));
        device.run(&Op::map(
            to,
            Elementwise::new(Function::identity(DType::I32), &[Source::View(from)], words.shape()),
        ))?;
        device.run(&Op::map(from, Elementwise::new(&ZERO, &[], words.shape())))?;
        let decode = Arc::clone(&self.decode);
        Ok(Self { device: device.clone(), call: self.call, key: None, record, decode, is_spent: false.into() })
    }
}

thread_local! {
    static IS_DEFERRED: Cell<bool> = const { Cell::new(false) };
    static PENDING: RefCell<Vec<Arc<Check>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body`, in which this thread's index ops queue their work and do not wait to check their indices.
///
/// That covers [`index_select`](crate::Tensor::index_select), [`gather`](crate::Tensor::gather),
/// [`index_add_`](crate::Tensor::index_add_) and the reports of [custom kernels](crate::kernel). Valid indices give the
/// same bits as without deferral. A wrong one is reported by this thread's next wait for that device, inside `body` or
/// after it: a read, [`synchronize`](Device::synchronize), or a [`Ticket`](crate::Ticket). So wait before you hand
/// results to another thread. Until then, a lookup has used the nearest valid index, and `index_add_` has added
/// nothing.
///
/// ```
/// use lockstride::{DType, Device, ErrorKind, Tensor, defer_checks};
///
/// let device = Device::best()?;
/// let table = Tensor::arange(10, DType::F32, &device)?;
/// let wrong = Tensor::from_slice(&[3, 10], 2, &device)?;
/// let rows = defer_checks(|| table.index_select(0, &wrong))?;
/// assert_eq!(rows.to_vec::<f32>().unwrap_err().kind(), ErrorKind::Index); // names the call above, and the index
/// # Ok::<(), lockstride::Error>(())
/// ```
pub fn defer_checks<T>(body: impl FnOnce() -> T) -> T {
    let _scope = set_for_scope(&IS_DEFERRED, true);
    body()
}

/// Whether an op must leave its check to the next wait.
pub(crate) fn are_deferred() -> bool {
    IS_DEFERRED.get() || capture::is_on()
}

/// Finds the record of the current call's check with this `key`. If there is none, `make` creates it and its decoder.
pub(crate) async fn record(
    device: &Device,
    key: &[usize],
    make: impl FnOnce() -> Result<(Buffer, Decoder)>,
) -> Result<Buffer> {
    let is_same = |check: &&Arc<Check>| {
        check.device == *device && check.call == call::current() && check.key.as_deref() == Some(key)
    };
    if let Some(record) = with_current(|checks| Some(checks.iter().find(is_same)?.record.clone()))? {
        return Ok(record);
    }
    if !capture::is_on() && is_full(device) {
        // Awaiting a ticket reports the checks, and a blocking call must do that itself.
        if future::is_blocking() { report_pending(device) } else { device.idle().await }?;
    }
    let (record, decode) = capture::making_constants(make)?;
    let (call, key) = (call::current(), Some(key.into()));
    let check = Check { device: device.clone(), call, key, record: record.clone(), decode, is_spent: false.into() };
    with_current(|checks| checks.push(Arc::new(check))).map(|()| record)
}

/// The checks of the capture that is under way, or else the pending ones.
fn with_current<T>(visit: impl FnOnce(&mut Vec<Arc<Check>>) -> T) -> Result<T> {
    if capture::is_on() { Ok(capture::with_checks(visit)) } else { with_pending(visit) }
}

fn with_pending<T>(visit: impl FnOnce(&mut Vec<Arc<Check>>) -> T) -> Result<T> {
    PENDING
        .try_with(|pending| {
            let mut pending = pending.borrow_mut();
            pending.retain(|check| !check.is_spent.load(Relaxed));
            visit(&mut pending)
        })
        .map_err(|_| error!(Unavailable, "this thread is ending"))
}

fn is_full(device: &Device) -> bool {
    let count = |all: &mut Vec<Arc<Check>>| all.iter().filter(|check| check.device == *device).count();
    with_pending(count).is_ok_and(|count| count >= MOST_PENDING)
}

/// Makes a recording's checks pending. If they are new and too many others are pending, it first reports those.
pub(super) fn add(device: &Device, checks: &[Arc<Check>]) -> Result<()> {
    let lacks = |all: &[Arc<Check>], check: &Arc<Check>| !all.iter().any(|known| Arc::ptr_eq(known, check));
    if checks.is_empty() || with_pending(|all| !checks.iter().any(|check| lacks(all, check)))? {
        return Ok(());
    }
    let earlier = if is_full(device) { report_pending(device) } else { Ok(()) };
    for check in checks {
        with_pending(|all| all.extend(lacks(all, check).then(|| Arc::clone(check))))?;
    }
    earlier
}

/// Whether this thread's next wait for the device has a check to report.
pub(super) fn are_pending(device: &Device) -> bool {
    with_pending(|all| all.iter().any(|check| check.device == *device)).unwrap_or(false)
}

/// Replaces this thread's pending checks on a device by snapshots, and returns those for a ticket. They stay pending, in
/// case the ticket is dropped.
pub(super) fn snapshots(device: &Device) -> Result<Vec<Arc<Check>>> {
    let snapshots = |all: &mut Vec<Arc<Check>>| {
        let snapshot = |check: &mut Arc<Check>| {
            if check.key.is_some() {
                *check = Arc::new(check.snapshot()?);
            }
            Ok(Arc::clone(check))
        };
        all.iter_mut().filter(|check| check.device == *device).map(snapshot).collect()
    };
    with_pending(snapshots).unwrap_or(Ok(Vec::new()))
}

/// Reports this thread's pending checks on a device, which are then no longer pending.
pub(super) fn report_pending(device: &Device) -> Result<()> {
    if !device.0.properties.can_block {
        return Err(future::would_block());
    }
    if capture::is_making_constants() {
        return Ok(());
    }
    let taken = with_pending(|all| all.extract_if(.., |check| check.device == *device).collect::<Vec<_>>());
    future::complete(report(&taken.unwrap_or_default()))
}

/// Reads the records, which waits, and fails for the first that shows a wrong index. Each such record is reset, so that
/// nothing is reported twice.
pub(super) async fn report(checks: &[Arc<Check>]) -> Result<()> {
    // No check is spent before the last wait, so that a future which is dropped loses none.
    let mut arrived = Vec::new();
    for check in checks.iter().filter(|check| !check.is_spent.load(Relaxed)) {
        stamps::note_allocation(&check.record);
        arrived.push((&**check, check.device.arrival(&check.record, 0..check.record.bytes()).await?));
    }
    let mut failures = Vec::new();
    for (Check { device, call, key, record, decode, is_spent }, found) in arrived {
        if key.is_none() && is_spent.swap(true, Relaxed) {
            continue;
        }
        let mut found = found.unwrap_or_default();
        // Reading a record is not one of the user's transfers, so a profile counts it as waiting.
        let mut read_and_reset = || {
            if found.is_empty() {
                found.resize(record.bytes(), 0);
                device.read_unchecked(record, 0, &mut found)?;
            }
            let Err(why) = decode(&found) else { return Ok(()) };
            failures.push(call.iter().fold(why, |why, (op, at)| why.at(format_args!("the earlier `{op}` at {at}"))));
            device.write(record, 0, &vec![0; found.len()])
        };
        device.atomically(|| profiler::on_host(Kind::Wait, device, 0, &mut read_and_reset))?;
    }
    match failures.len() {
        0 => Ok(()),
        1 => Err(failures.remove(0)),
        count => Err(failures.remove(0).and(&format!("{} later checks failed too", count - 1))),
    }
}
