//! Seeing, and forbidding, the copies that the library makes.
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
        layout::Layout,
    },
    observe::call::{self, OnExit},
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
    /// One for each `record` that is under way.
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

/// For looking at a tensor, which should not disturb what is being looked for.
pub(crate) fn ignore<T>(body: impl FnOnce() -> T) -> T {
    under(Policy::Ignore, body)
}

fn under<T>(policy: Policy, body: impl FnOnce() -> T) -> T {
    let before = POLICY.replace(policy);
    let _end = OnExit(|| POLICY.set(before));
    body()
}

pub(crate) fn current() -> Option<Reason> {
    MAKING.get()
}

/// Every copy goes through here: `copy` takes the elements at `source` to `destination`.
pub(crate) fn make<T>(
    reason: Reason,
    dtype: DType,
    [source, destination]: [&Layout; 2],
    copy: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let bytes = (destination.unexpanded().numel() as u64).saturating_mul(dtype.size() as u64);
    let policy = if bytes == 0 { Policy::Ignore } else { POLICY.get() };
    let (op, location) = call::current().unwrap_or(("lockstride", Location::caller()));
    if policy == Policy::Forbid && reason != Reason::Requested {
        bail!(
            Copy,
            "the call at {location} would copy {bytes} bytes of {dtype}, {source}, because {reason}. \
             Copies are forbidden here; `copies::allow` lets one pass"
        );
    }
    let before = MAKING.replace(Some(reason));
    let _end = OnExit(|| MAKING.set(before));
    let result = copy()?;
    if policy != Policy::Ignore {
        let _ = REPORTS.try_with(|reports| {
            for report in reports.borrow_mut().iter_mut() {
                let (source, destination) = (source.rebased(), destination.rebased());
                report.add(Record { op, reason, location, dtype, source, destination, bytes_each: bytes, count: 0 });
            }
        });
    }
    Ok(result)
}
