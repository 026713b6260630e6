//! A cache for the derived forms that a sparse tensor builds on first use.
//!
//! Callers hold the device's lock, so threads that arrive together build a form only once.

use std::sync::Arc;

use crate::{
    base::{error::Result, sync::Mutex},
    runtime::capture,
};

/// Tells apart the states of data that a replay can overwrite. Data that never changes has [`CONSTANT`].
pub(super) type Version = [u64; 2];

pub(super) const CONSTANT: Version = [0; 2];

pub(super) struct Memo<K, V>(Mutex<Vec<(K, Version, Arc<V>)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + PartialEq, V> Memo<K, V> {
    /// Returns the value cached for this key and version, or else builds and caches it.
    ///
    /// A value of constant data is built outside any capture, so that a replay does not build it again.
    pub(super) fn get(&self, key: &K, version: Version, build: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        if let Some(found) = self.find(key, version) {
            return Ok(found);
        }
        let value = if version == CONSTANT { capture::making_constants(build) } else { build() }?;
        Ok(self.keep(key, version, value))
    }

    /// As [`get`](Self::get), for constant data and a build that may wait for the device.
    pub(super) async fn get_async(&self, key: &K, build: impl Future<Output = Result<V>>) -> Result<Arc<V>> {
        match self.find(key, CONSTANT) {
            Some(found) => Ok(found),
            None => Ok(self.keep(key, CONSTANT, capture::making_constants_async(build).await?)),
        }
    }

    fn find(&self, key: &K, version: Version) -> Option<Arc<V>> {
        let entries = self.0.lock();
        entries.iter().find(|entry| entry.0 == *key && entry.1 == version).map(|(.., value)| Arc::clone(value))
    }

    /// Keeps `value` in place of any other version.
    pub(super) fn keep(&self, key: &K, version: Version, value: V) -> Arc<V> {
        let (mut entries, value) = (self.0.lock(), Arc::new(value));
        entries.retain(|(known, ..)| known != key);
        entries.push((key.clone(), version, Arc::clone(&value)));
        value
    }
}
