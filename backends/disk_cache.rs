//! A disk cache of compiled kernels. It only saves time, so its failures are logged and otherwise ignored.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::base::file;

/// The most bytes on disk for one backend. An entry has some tens of KiB.
const LIMIT: u64 = 512 << 20;

pub(super) struct DiskCache {
    pub folder: Option<PathBuf>,
    pub limit: u64,
}

/// The place of one image in the cache. Its file is a checksum, then the image.
pub(super) struct Entry<'a> {
    cache: &'a DiskCache,
    name: String,
}

impl DiskCache {
    /// A backend's cache under `LOCKSTRIDE_CACHE`, or else under the user's cache folder.
    pub(super) fn from_env(backend: &str) -> Self {
        let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user =
            || folder("XDG_CACHE_HOME").or(folder("LOCALAPPDATA")).or(folder("HOME").map(|home| home.join(".cache")));
        let root = folder("LOCKSTRIDE_CACHE").or_else(|| Some(user()?.join("lockstride")));
        Self { folder: root.map(|root| root.join(backend)), limit: LIMIT }
    }

    /// `key` must hold all that the image depends on.
    pub(super) fn entry(&self, key: &[&str]) -> Entry<'_> {
        Entry { cache: self, name: format!("{:x}", Sha256::digest(key.join("\0"))) }
    }
}

impl Entry<'_> {
    /// The name is in the sum, so a misplaced entry fails too.
    fn checksum(&self, image: &[u8]) -> Vec<u8> {
        Sha256::new_with_prefix(&self.name).chain_update(image).finalize().to_vec()
    }

    /// The image, unless it is absent or damaged.
    pub(super) fn read(&self) -> Option<Vec<u8>> {
        let path = self.cache.folder.as_ref()?.join(&self.name);
        match fs::read(&path).ok()?.split_at_checked(Sha256::output_size()) {
            Some((sum, image)) if sum == self.checksum(image) => Some(image.into()),
            _ => {
                log::warn!("rebuilding the damaged cache entry {}", path.display());
                None
            }
        }
    }

    pub(super) fn write(&self, image: &[u8]) {
        let Some(folder) = &self.cache.folder else { return };
        let content = [&self.checksum(image), image].concat();
        let stored = fs::create_dir_all(folder)
            .and_then(|()| trim(folder, self.cache.limit))
            .and_then(|()| file::replace(&folder.join(&self.name), |file| file.write_all(&content)));
        if let Err(why) = stored {
            log::warn!("cannot cache a kernel in {}: {why}", folder.display());
        }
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

#[test]
fn a_damaged_entry_is_absent_and_a_folder_that_cannot_be_written_is_no_error() {
    let root = tempfile::tempdir().unwrap();
    let cache = DiskCache { folder: Some(root.path().join("cuda")), limit: u64::MAX };
    let entry = cache.entry(&["a", "b"]);
    assert_eq!(entry.read(), None);
    entry.write(b"image");
    assert_eq!((entry.read().unwrap(), cache.entry(&["ab", ""]).read()), (b"image".into(), None));

    let path = root.path().join("cuda").join(&entry.name);
    let whole = fs::read(&path).unwrap();
    for damaged in [&whole[..whole.len() - 1], &[], &[&whole[..33], b"XXXX"].concat()] {
        fs::write(&path, damaged).unwrap();
        assert_eq!(entry.read(), None);
        entry.write(b"image");
        assert_eq!(entry.read().unwrap(), b"image");
    }
    let below_a_file = DiskCache { folder: Some(path.join("cuda")), limit: u64::MAX };
    below_a_file.entry(&["a"]).write(b"image");
    assert_eq!(below_a_file.entry(&["a"]).read(), None);
}

#[test]
fn the_cache_is_bounded_and_removes_only_its_own_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes"), [0; 9000]).unwrap();
    let cache = DiskCache { folder: Some(folder.path().into()), limit: 3500 };
    (0..10).for_each(|key| cache.entry(&[&key.to_string()]).write(&[0; 1000]));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1 + 3 + 1, "the notes, what fits, and the newest");
    assert!(folder.path().join("notes").exists());
}
