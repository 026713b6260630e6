//! Where a compiler's library is sought on Windows. Given a bare name, Windows would also look in the current folder,
//! and run any library of that name that came with a download.

use std::{env, ffi::OsString, path::PathBuf};

/// The program's own folder, then the absolute folders in `path`, which is the value of `PATH`.
pub(super) fn library_folders(path: Option<OsString>) -> Vec<PathBuf> {
    let own = env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    own.into_iter().chain(env::split_paths(&path.unwrap_or_default())).filter(|folder| folder.is_absolute()).collect()
}
