//! The values of a sharded sparse tensor without their tape, and the caches of what products and transposes work out.

use std::{fmt, sync::Arc};

use super::{halo::Halo, moves::Move};
use crate::{
    base::{error::Result, sync::Mutex},
    distributed::{Group, split::Split},
    sparse::SparseTensor,
};

/// The most entries of one cache. A training step needs two: one for the product and one for its gradient.
const MOST_KEPT: usize = 4;

/// A cache that holds the same keys in all members, since filling it takes all of them. When it is full, its oldest entry goes.
pub(super) struct Cache<V>(Mutex<Vec<(String, Arc<V>)>>);

impl<V> Default for Cache<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V> Cache<V> {
    pub(super) fn get(&self, key: &str, group: &Group, build: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        if let Some((_, found)) = self.0.lock().iter().find(|(known, _)| known == key) {
            return Ok(Arc::clone(found));
        }
        let value = Arc::new(group.jointly(key, build)?);
        let mut entries = self.0.lock();
        if entries.len() == MOST_KEPT {
            entries.remove(0);
        }
        entries.push((key.into(), Arc::clone(&value)));
        Ok(value)
    }
}

/// What depends only on the pattern, and so serves any values on it.
#[derive(Default)]
pub(super) struct Plans {
    pub halos: Cache<Halo>,
    pub moves: Cache<Move>,
    /// The plans of the batches that repeat this pattern.
    pub batches: Cache<Plans>,
}

/// One tensor's values, as each plan of the same key needs them.
#[derive(Default)]
pub(super) struct Arranged {
    pub halos: Cache<[SparseTensor; 2]>,
    pub moves: Cache<Matrix>,
}

#[derive(Clone)]
pub(super) struct Matrix {
    pub split: Split,
    /// This member's entries. Their coordinates along the split dimension count from the start of its range.
    pub local: SparseTensor,
    pub plans: Arc<Plans>,
    pub arranged: Arc<Arranged>,
    /// Whether its first dimension repeats one pattern, which is split along its own first dimension.
    pub is_repeated: bool,
}

impl Matrix {
    pub(super) fn new(split: Split, local: SparseTensor) -> Self {
        Self { split, local, plans: Arc::default(), arranged: Arc::default(), is_repeated: false }
    }

    /// Other values on the same pattern.
    pub(super) fn holding(&self, local: SparseTensor) -> Self {
        Self { local, arranged: Arc::default(), ..self.clone() }
    }
}

/// It prints the same in all members.
impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.local.dtype(), self.split)
    }
}
