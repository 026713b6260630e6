//! Writing a file so that readers see all of the old content or all of the new.

use std::{fs::File, io, path::Path};

/// Writes beside `path`, then renames. A failed write leaves the old file whole.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    // `File::create_new` gives the usual permissions, where tempfile's own would be private.
    let mut draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    write(draft.as_file_mut())?;
    draft.persist(path)?;
    Ok(())
}
