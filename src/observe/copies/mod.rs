//! Recording and forbidding the copies that the library makes.
//!
//! ```
//! use lockstride::{Backend, DType, Device, ErrorKind, Tensor, copies};
//!
//! let x = Tensor::zeros([2, 3], DType::F32, &Device::new(Backend::Cpu)?)?.transpose(0, 1)?;
//! assert!(x.reshape_would_copy(-1)?);
//!
//! let (flat, report) = copies::record(|| x.reshape(-1));
//! assert!(!flat?.shares_storage(&x));
//! assert_eq!((report.count(), report.bytes()), (1, 24));
//! println!("{report}"); // names the line above, the reason and both layouts
//!
//! assert_eq!(copies::forbid(|| x.reshape(-1)).unwrap_err().kind(), ErrorKind::Copy);
//! # Ok::<(), lockstride::Error>(())
//! ```
//!
//! Scopes nest, and each belongs to its thread: it neither sees nor forbids what other threads do.

mod report;

use std::{
    cell::{Cell, RefCell},
    panic::Location,
};

pub use self::report::{Reason, Record, Report};
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        future::scoped,
        layout::Layout,
    },
    observe::call::{self, OnExit, set_for_scope},
};

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Allow,
    Forbid,
    Ignore,
}

thread_local! {
    /// Why this thread is making a copy, if it is.
    static MAKING: Cell<Option<Reason>> = const { Cell::new(None) };
    static POLICY: Cell<Policy> = const { Cell::new(Policy::Allow) };
    /// `REPEATED` is the index in `REPORTS` of the report that `record_repeated` is filling. `SKIPPED` is the index of
    /// a report that must leave out the current copies.
    static REPEATED: Cell<Option<usize>> = const { Cell::new(None) };
    static SKIPPED: Cell<Option<usize>> = const { Cell::new(None) };
    /// The stack of open reports: one for each `record` that is under way.
    static REPORTS: RefCell<Vec<Report>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body`, and gives its result with every copy that the library made for it on this thread.
pub fn record<T>(body: impl FnOnce() -> T) -> (T, Report) {
    let mut report = Report::default();
    // A thread that is ending may have lost its list already.
    let _ = REPORTS.try_with(|reports| reports.borrow_mut().push(Report::default()));
    let end =
        OnExit(|| report = REPORTS.try_with(|reports| reports.borrow_mut().pop()).ok().flatten().unwrap_or_default());
    let result = body();
    drop(end);
    (result, report)
}

/// Runs `body`, in which a call on this thread fails with [`Copy`](crate::ErrorKind::Copy) where it would copy.
///
/// The refused call changes nothing. Copies that are [`Requested`](Reason::Requested) by name still pass,
/// unless they need a second one.
pub fn forbid<T>(body: impl FnOnce() -> T) -> T {
    under(Policy::Forbid, body)
}

/// Runs `body` with copies allowed again, inside [`forbid`]. They are still [recorded](record).
pub fn allow<T>(body: impl FnOnce() -> T) -> T {
    under(Policy::Allow, body)
}

/// Runs `body` without recording or forbidding its copies, so that printing a tensor does not disturb a report.
pub(crate) fn ignore<T>(body: impl FnOnce() -> T) -> T {
    under(Policy::Ignore, body)
}

/// [`ignore`], for a future.
pub(crate) async fn ignore_async<T>(body: impl Future<Output = T>) -> T {
    scoped(|| set_for_scope(&POLICY, Policy::Ignore), body).await
}

fn under<T>(policy: Policy, body: impl FnOnce() -> T) -> T {
    let _scope = set_for_scope(&POLICY, policy);
    body()
}

pub(crate) fn current() -> Option<Reason> {
    MAKING.get()
}

/// Runs `copy` unless copies are forbidden, and reports it. Every copy in the library goes through here. `layouts` has
/// the source's layout and then the destination's.
pub(crate) fn make<T>(
    reason: Reason,
    dtype: DType,
    layouts: [&Layout; 2],
    copy: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let admitted = admit(reason, dtype, layouts)?;
    let _scope = set_for_scope(&MAKING, Some(reason));
    copy().inspect(|_| admitted())
}

/// [`make`], for a copy that waits for the device.
pub(crate) async fn make_async<T>(
    reason: Reason,
    dtype: DType,
    layouts: [&Layout; 2],
    copy: impl Future<Output = Result<T>>,
) -> Result<T> {
    let admitted = admit(reason, dtype, layouts)?;
    scoped(|| set_for_scope(&MAKING, Some(reason)), copy).await.inspect(|_| admitted())
}

/// Fails if any copy of a report is forbidden now. A replay asks this before it makes them all again.
pub(crate) fn check_repeat(report: &Report) -> Result<()> {
    report.records().iter().try_for_each(|Record { reason, location, dtype, source, bytes_each, .. }| {
        check_allowed(*reason, location, *dtype, source, *bytes_each)
    })
}

/// Reports all the copies of a report again.
pub(crate) fn note_repeat(report: &Report) {
    if POLICY.get() != Policy::Ignore {
        report.records().iter().for_each(|record| note(|| record.clone()));
    }
}

/// Fails if the copy is forbidden. Otherwise it gives the function that reports the copy once it has been made.
fn admit(reason: Reason, dtype: DType, [source, destination]: [&Layout; 2]) -> Result<impl FnOnce()> {
    let bytes_each = (destination.unexpanded().numel() as u64).saturating_mul(dtype.size() as u64);
    let (op, location) = call::current().unwrap_or(("lockstride", Location::caller()));
    let counts = bytes_each > 0 && POLICY.get() != Policy::Ignore;
    if counts {
        check_allowed(reason, location, dtype, source, bytes_each)?;
    }
    let record = move || {
        let (source, destination) = (source.rebased(), destination.rebased());
        Record { op, reason, location, dtype, source, destination, bytes_each, count: 1 }
    };
    Ok(move || {
        if counts {
            note(record)
        }
    })
}

fn check_allowed(reason: Reason, location: &Location<'_>, dtype: DType, source: &Layout, bytes: u64) -> Result<()> {
    if POLICY.get() == Policy::Forbid && reason != Reason::Requested {
        bail!(
            Copy,
            "the call at {location} would copy {bytes} bytes of {dtype}, {source}, because {reason}. \
             Copies are forbidden here; `copies::allow` lets one pass"
        );
    }
    Ok(())
}

/// Adds a record to every report that is under way.
fn note(record: impl Fn() -> Record) {
    let _ = REPORTS.try_with(|reports| {
        for (at, report) in reports.borrow_mut().iter_mut().enumerate() {
            if SKIPPED.get() != Some(at) {
                report.add(record());
            }
        }
    });
}

/// Runs `body`, and returns the copies that a replay would repeat: all but those made under [`once`]. The open scopes
/// see its copies as usual.
pub(crate) fn record_repeated<T>(body: impl FnOnce() -> T) -> (T, Report) {
    let open = REPORTS.try_with(|reports| reports.borrow().len()).unwrap_or(0);
    let _scope = set_for_scope(&REPEATED, Some(open));
    record(body)
}

/// Until the result is dropped, copies are left out of what [`record_repeated`] gives.
pub(crate) fn once() -> impl Sized {
    set_for_scope(&SKIPPED, REPEATED.get())
}
