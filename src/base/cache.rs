//! A bounded cache for results that can always be recomputed: programs, plans and the CPU's interpreters.

use std::hash::Hash;

use foldhash::HashMap;

/// Maps lists of `K` to values. Each entry has a weight, and the cache is emptied when the total would exceed its
/// limit.
///
/// Emptying costs one more miss for each entry that is still in use, and spares every hit the bookkeeping of an LRU
/// list.
pub(crate) struct Cache<K, V> {
    entries: HashMap<Box<[K]>, V>,
    weight: usize,
    limit: usize,
}

impl<K: Clone + Eq + Hash, V> Cache<K, V> {
    pub(crate) fn new(limit: usize) -> Self {
        Self { entries: HashMap::default(), weight: 0, limit }
    }

    pub(crate) fn get(&mut self, key: &[K]) -> Option<&mut V> {
        self.entries.get_mut(key)
    }

    /// Inserts a value, unless its weight alone exceeds the limit.
    pub(crate) fn insert(&mut self, key: &[K], value: V, weight: usize) {
        if weight > self.limit {
            return;
        }
        if self.weight + weight > self.limit {
            self.entries.clear();
            self.weight = 0;
        }
        self.weight += weight;
        self.entries.insert(key.into(), value);
    }
}

#[test]
fn a_cache_never_passes_its_limit() {
    let mut cache = Cache::new(10);
    for key in 0..100 {
        cache.insert(&[key], key, 3);
        assert_eq!(cache.get(&[key]).copied(), Some(key));
        assert!(cache.entries.len() <= 3);
    }
    cache.insert(&[100], 100, 11);
    assert_eq!((cache.get(&[100]).copied(), cache.get(&[99]).copied()), (None, Some(99)));
}
