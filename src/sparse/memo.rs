//! What is built on first use and then kept.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::error::Result;

pub(super) struct Memo<K, V>(Mutex<Vec<(K, Arc<V>)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + PartialEq, V> Memo<K, V> {
    /// Callers hold the device's lock, so threads that arrive together build it once.
    pub(super) fn get(&self, key: &K, build: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        if let Some((_, value)) = self.0.lock().iter().find(|(known, _)| known == key) {
            return Ok(Arc::clone(value));
        }
        let value = Arc::new(build()?);
        self.0.lock().push((key.clone(), Arc::clone(&value)));
        Ok(value)
    }
}
