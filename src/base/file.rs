//! Replaces a file atomically, so that readers see all of the old content or all of the new. Every save uses it.

use std::{fs::File, io, path::Path};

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
    let folder = path.parent().unwrap_or(Path::new("."));
    // `File::create_new` gives the usual permissions, where tempfile's own would be private.
    let mut draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(permissions) = &permissions {
        // Ignore a failure, since some file systems have no permissions.
        let _ = draft.as_file().set_permissions(permissions.clone());
    }
    write(draft.as_file_mut())?;
    if permissions.is_some() {
        // A full disk may be reported only at the sync, so sync before the rename destroys the old content.
        draft.as_file().sync_data()?;
    }
    draft.persist(path)?;
    Ok(())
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
}
