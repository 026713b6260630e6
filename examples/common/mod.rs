//! What the examples that can run under `mpiexec` share.

use lockstride::{Device, Result, distributed::Group};

/// The processes that `mpiexec` started, if the example was built with `--features mpi` and there are several.
#[cfg(feature = "mpi")]
pub fn processes(open: impl Fn() -> Result<Device>) -> Result<Option<Group>> {
    Ok(Some(Group::mpi(|_| open())?).filter(|group| group.size() > 1))
}

#[cfg(not(feature = "mpi"))]
pub fn processes(_: impl Fn() -> Result<Device>) -> Result<Option<Group>> {
    Ok(None)
}
