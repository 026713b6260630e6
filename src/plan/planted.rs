//! Lets a test plant a fault in the planner or in a kernel's source, to prove that the conformance suites see it.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    IgnoredOffset,
    SwappedStrides,
    FirstRowProvesAlignment,
    AbsolutePositions,
    /// The first text is replaced by the second, in every kernel that is compiled.
    Source(&'static str, &'static str),
}

thread_local! {
    static PLANTED: Cell<Option<Fault>> = const { Cell::new(None) };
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
