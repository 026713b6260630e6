//! Lets any thread drop a wgpu object, at any time and without waiting.
//!
//! Under OpenGL, freeing an object needs the context, and wgpu panics if another thread keeps that for a few seconds. So
//! an object that is dropped during another thread's call is left for that thread to free.

use std::{any::Any, mem::ManuallyDrop, ops::Deref, sync::Arc};

use crate::base::{process::Process, sync::Mutex};

/// Admits one thread at a time to a device's driver.
pub(super) struct Gate {
    process: Process,
    inside: Mutex<()>,
    dropped: Mutex<Vec<Box<dyn Send>>>,
    /// The buffers that have been dropped in a browser. It frees one only when told to, or when its garbage collector gets to it.
    pub retired: Mutex<Vec<wgpu::Buffer>>,
}

impl Gate {
    pub(super) fn new() -> Self {
        Self {
            process: Process::current(),
            inside: Mutex::default(),
            dropped: Mutex::default(),
            retired: Mutex::default(),
        }
    }

    /// Runs `calls`, then frees what was dropped meanwhile.
    pub(super) fn pass<T>(&self, calls: impl FnOnce() -> T) -> T {
        let _inside = self.inside.lock();
        let result = calls();
        let dropped = std::mem::take(&mut *self.dropped.lock());
        drop(dropped);
        result
    }
}

/// A wgpu object that is freed inside its device's gate. In a forked child it is leaked, since the driver is the parent's.
pub(super) struct Owned<T: Send + 'static> {
    object: ManuallyDrop<T>,
    gate: Arc<Gate>,
}

impl<T: Send> Owned<T> {
    pub(super) fn new(object: T, gate: &Arc<Gate>) -> Self {
        Self { object: ManuallyDrop::new(object), gate: Arc::clone(gate) }
    }
}

impl<T: Send> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T: Send> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.gate.process.is_current() {
            // SAFETY: the object is not used again.
            let object = unsafe { ManuallyDrop::take(&mut self.object) };
            if let Some(buffer) = (&object as &dyn Any).downcast_ref::<wgpu::Buffer>().filter(|_| super::IN_A_BROWSER) {
                self.gate.retired.lock().push(buffer.clone());
            }
            match self.gate.inside.try_lock() {
                Some(_inside) => drop(object),
                None => self.gate.dropped.lock().push(Box::new(object)),
            }
        }
    }
}

#[test]
fn an_object_that_is_dropped_during_a_call_is_freed_after_it() {
    let (gate, object) = (Arc::new(Gate::new()), Arc::new(()));
    let [early, late] = [(); 2].map(|()| Owned::new(Arc::clone(&object), &gate));
    drop(early);
    gate.pass(|| {
        std::thread::spawn(|| drop(late)).join().unwrap();
        assert_eq!(Arc::strong_count(&object), 2);
    });
    assert_eq!(Arc::strong_count(&object), 1);
}
