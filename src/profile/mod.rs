//! True kernel times, from the device's own clock.
//!
//! A host timer around a call measures the queueing of a kernel, its compilation, or the wait for earlier work.
//! [`record`] tells these apart.
//!
//! ```
//! use lockstride::{DType, Device, Tensor, profile::{self, Kind}};
//!
//! let x = Tensor::ones([300, 200], DType::F32, &Device::best()?)?;
//! let (flat, profile) = profile::record(|| x.transpose(0, 1)?.reshape(-1))?;
//! println!("{profile}");
//!
//! let kernel = profile.entries().iter().find(|entry| entry.kind == Kind::Kernel).unwrap();
//! assert_eq!((kernel.op, kernel.bytes), ("reshape", 2 * 4 * flat.numel() as u64));
//! assert!(kernel.copy.is_some());
//! # Ok::<(), lockstride::Error>(())
//! ```

mod report;
mod trace;

pub use self::report::{Entry, Profile};
pub use crate::runtime::profiler::Kind;
use crate::{base::error::Result, observe::call::named, runtime::profiler};

/// Runs `body`, and returns its result with a profile of all the work that this thread gave to any device meanwhile.
///
/// It waits for those kernels before it returns. Each transfer waits for the device before and after, so that its time
/// includes no other work. Scopes nest. A profile keeps about 200 bytes for each op.
///
/// # Errors
/// The error of `body`, or [`Driver`](crate::ErrorKind::Driver) if the work that it queued failed. To keep the profile
/// of a body that fails, or to use errors of your own, pass `|| Ok(body())`.
pub fn record<T>(body: impl FnOnce() -> Result<T>) -> Result<(T, Profile)> {
    let scope = named("profile::record", profiler::Scope::open)?;
    let result = body()?;
    Ok((result, Profile::new(scope.start, named("profile::record", || scope.close())?)))
}
