//! Lets a test plant a fault in the planner or a backend, and see which of the CPU's paths a case takes.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fmt::Display,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    IgnoredOffset,
    SwappedStrides,
    FirstRowProvesAlignment,
    AbsolutePositions,
    LastTaskLostOnThreeThreads,
    /// The first text is replaced by the second, in every kernel that is compiled.
    Source(&'static str, &'static str),
}

thread_local! {
    static PLANTED: Cell<Option<Fault>> = const { Cell::new(None) };
    pub(crate) static REACHED: RefCell<Option<BTreeSet<String>>> = const { RefCell::new(None) };
}

/// It acts on this thread alone, so other tests never meet it.
pub(crate) fn with<T>(fault: Fault, work: impl FnOnce() -> T) -> T {
    PLANTED.set(Some(fault));
    let result = work();
    PLANTED.set(None);
    result
}

pub(crate) fn is(fault: Fault) -> bool {
    PLANTED.get() == Some(fault)
}

pub(crate) fn edit(source: String) -> String {
    if let Some(Fault::Source(from, to)) = PLANTED.get() { source.replace(from, to) } else { source }
}

/// Notes a path, if this thread is collecting them.
pub(crate) fn reach(path: impl Display) {
    REACHED.with_borrow_mut(|reached| reached.as_mut().map(|reached| reached.insert(path.to_string())));
}
