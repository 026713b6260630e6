//! A disk cache of compiled kernels. It only saves time, so its failures are logged and otherwise ignored.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::base::{error::Result, file};

/// The most bytes on disk. An entry has some tens of KiB.
const LIMIT: u64 = 512 << 20;

pub(super) struct Cache {
    pub folder: Option<PathBuf>,
    pub limit: u64,
}

impl Cache {
    /// The cache under `LOCKSTRIDE_CACHE`, or else under the user's cache folder.
    pub(super) fn from_env() -> Self {
        let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user =
            || folder("XDG_CACHE_HOME").or(folder("LOCALAPPDATA")).or(folder("HOME").map(|home| home.join(".cache")));
        let root = folder("LOCKSTRIDE_CACHE").or_else(|| Some(user()?.join("lockstride")));
        Self { folder: root.map(|root| root.join("cuda")), limit: LIMIT }
    }

    /// Returns the image cached for `key`, and builds it if it is absent or damaged. `key` must hold all that the image
    /// depends on.
    pub(super) fn get_or_build(&self, key: &[&str], build: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let Some(folder) = &self.folder else { return build() };
        let name = format!("{:x}", Sha256::digest(key.join("\0")));
        let path = folder.join(&name);
        // An entry is a checksum, then the image. The name is in the sum, so a misplaced entry fails too.
        let checksum = |image: &[u8]| Sha256::new_with_prefix(&name).chain_update(image).finalize();
        if let Ok(entry) = fs::read(&path) {
            match entry.split_at_checked(Sha256::output_size()) {
                Some((sum, image)) if sum == &checksum(image)[..] => return Ok(image.into()),
                _ => log::warn!("rebuilding the damaged cache entry {}", path.display()),
            }
        }
        let image = build()?;
        let stored = fs::create_dir_all(folder)
            .and_then(|()| trim(folder, self.limit))
            .and_then(|()| file::replace(&path, |file| file.write_all(&[&checksum(&image)[..], &image].concat())));
        if let Err(why) = stored {
            log::warn!("cannot cache a kernel in {}: {why}", folder.display());
        }
        Ok(image)
    }
}

/// Removes the oldest entries until the rest have at most `limit` bytes. Files with other names are left alone.
fn trim(folder: &Path, limit: u64) -> io::Result<()> {
    let is_entry = |name: &[u8]| name.len() == 2 * Sha256::output_size() && name.iter().all(u8::is_ascii_hexdigit);
    let files = fs::read_dir(folder)?.flatten().filter(|file| is_entry(file.file_name().as_encoded_bytes()));
    let mut entries: Vec<_> = files.filter_map(|file| Some((file.metadata().ok()?, file.path()))).collect();
    entries.sort_by_key(|(entry, _)| std::cmp::Reverse(entry.modified().ok()));
    let mut total = 0;
    for (entry, path) in entries {
        total += entry.len();
        if total > limit {
            // Another process may have removed it already.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
