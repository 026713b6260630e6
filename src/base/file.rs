//! Decodes text files, and replaces a file atomically, so that readers see all of the old content or all of the new.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempPath;

use super::sync::Mutex;

/// How the name of a file starts while it is being written.
const DRAFT: &str = ".lockstride-draft-";

/// Text as UTF-8 with no byte order mark, from UTF-8 or from UTF-16 that has one.
pub(crate) fn text(bytes: impl io::Read) -> impl io::Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Writes a temporary file beside `path`, then renames it. A failed write leaves the old file intact.
///
/// As with a plain write, a symbolic link is followed, permissions are kept, and a read-only file is refused.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let permissions = match File::options().write(true).open(path) {
        Ok(mut old) => match old.metadata()? {
            found if found.is_file() => Some(found.permissions()),
            // A pipe or a device is written directly, since a rename would replace it with a regular file.
            _ => return write(&mut old),
        },
        Err(why) if why.kind() == io::ErrorKind::NotFound => None,
        Err(why) => return Err(why),
    };
    // Follow links by hand, since the target need not exist yet. The `open` above has ruled out a loop of links.
    let mut path = path.to_owned();
    while let Ok(target) = path.read_link() {
        path = path.parent().unwrap_or(Path::new("")).join(target);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let (mut draft, name) = match nameless::create(folder) {
        Some(draft) => (draft, None),
        None => named_draft(folder).map(|(draft, name)| (draft, Some(name)))?,
    };
    if let Some(permissions) = &permissions {
        // Ignore a failure, since some file systems have no permissions.
        let _ = draft.set_permissions(permissions.clone());
    }
    write(&mut draft)?;
    if permissions.is_some() {
        // A full disk may be reported only at the sync, so sync before the rename destroys the old content.
        draft.sync_data()?;
    }
    let name = match name {
        Some(name) => name,
        None => tempfile::Builder::new()
            .prefix(DRAFT)
            .make_in(folder, |name| nameless::link(&draft, name))?
            .into_temp_path(),
    };
    Ok(name.persist(path)?)
}

/// Creates a draft that stays locked while it is open. First it removes the folder's unlocked drafts, whose writers were
/// killed, unless this process has just done so.
fn named_draft(folder: &Path) -> io::Result<(File, TempPath)> {
    static SWEPT: Mutex<PathBuf> = Mutex::new(PathBuf::new());
    if SWEPT.try_lock().is_none_or(|mut swept| std::mem::replace(&mut *swept, folder.into()) != folder) {
        let is_draft = |entry: &fs::DirEntry| {
            entry.file_name().to_string_lossy().starts_with(DRAFT) && entry.file_type().is_ok_and(|kind| kind.is_file())
        };
        for path in fs::read_dir(folder).into_iter().flatten().flatten().filter(is_draft).map(|entry| entry.path()) {
            if let Some(_locked) = File::options().write(true).open(&path).ok().filter(|draft| draft.try_lock().is_ok())
            {
                let _ = fs::remove_file(path);
            }
        }
    }
    // `File::create_new` gives the usual permissions, where tempfile's own would be private.
    let draft = tempfile::Builder::new().prefix(DRAFT).make_in(folder, |path| {
        let draft = File::create_new(path)?;
        // Where there are no locks, nothing is swept either. If a sweep came before the lock, tempfile tries another name.
        let _ = draft.lock();
        if path.exists() { Ok(draft) } else { Err(io::ErrorKind::AlreadyExists.into()) }
    });
    Ok(draft?.into_parts())
}

/// Linux can write a file that has no name yet, and that vanishes if the process is killed.
#[cfg(target_os = "linux")]
mod nameless {
    use std::{
        ffi::CString,
        os::{
            fd::AsRawFd,
            unix::{ffi::OsStrExt, fs::OpenOptionsExt},
        },
    };

    use super::{File, Path, io};

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// `None` if the file system cannot do it.
    pub(super) fn create(folder: &Path) -> Option<File> {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder).ok();
        file.filter(|file| Path::new(&handle(file)).exists())
    }

    pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
        let (from, to) = (CString::new(handle(file))?, CString::new(name.as_os_str().as_bytes())?);
        // SAFETY: both are C strings.
        match unsafe {
            libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub(super) fn create(_: &Path) -> Option<File> {
        None
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_write_that_fails_halfway_leaves_only_the_old_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("x");
        replace(&path, |file| file.write_all(b"old")).unwrap();
        replace(&path, |file| file.write_all(b"new").and(Err(io::ErrorKind::StorageFull.into()))).unwrap_err();
        assert_eq!(std::fs::read(&path).unwrap(), b"old");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_save_removes_the_drafts_of_killed_ones_and_no_other_file() {
        let (folder, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (_writer, live) = named_draft(folder.path()).unwrap();
        let abandoned = named_draft(folder.path()).unwrap().1.keep().unwrap();
        fs::write(folder.path().join(".tmpAbC123"), "").unwrap();
        named_draft(other.path()).and_then(|_| named_draft(folder.path())).unwrap();
        assert!(live.exists() && !abandoned.exists() && folder.path().join(".tmpAbC123").exists());
    }
}
