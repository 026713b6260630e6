//! Writing a file so that readers see all of the old content or all of the new.

use std::{fs::File, io, path::Path};

/// Writes beside `path`, then renames. A failed write leaves the old file whole.
///
/// As with a plain write, a link leads to its target, permissions stay, and a read-only file is refused.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let permissions = match File::options().write(true).open(path) {
        Ok(mut old) => match old.metadata()? {
            found if found.is_file() => Some(found.permissions()),
            // A rename would put a file in the place of the pipe or the device.
            _ => return write(&mut old),
        },
        Err(why) if why.kind() == io::ErrorKind::NotFound => None,
        Err(why) => return Err(why),
    };
    // The target need not exist yet. Opening it has ruled out a loop.
    let mut path = path.to_owned();
    while let Ok(target) = path.read_link() {
        path = path.parent().unwrap_or(Path::new("")).join(target);
    }
    let folder = path.parent().unwrap_or(Path::new("."));
    // `File::create_new` gives the usual permissions, where tempfile's own would be private.
    let mut draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(permissions) = &permissions {
        // Some file systems have none to set.
        let _ = draft.as_file().set_permissions(permissions.clone());
    }
    write(draft.as_file_mut())?;
    if permissions.is_some() {
        // A full disk may be reported only now, and the old content must outlive that.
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
