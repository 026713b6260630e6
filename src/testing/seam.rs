//! The hooks that the `seam!` macro calls. Through them a test plants a fault in a plan, in a kernel's source or in the
//! CPU's pool, and sees which of the CPU's paths a case takes. Each hook is thread-local, so other tests are
//! unaffected.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fmt::Display,
    sync::Arc,
};

use crate::{
    base::layout::MAX_RANK,
    observe::call::set_for_scope,
    plan::{
        EXTRA, Plan,
        gpu::{Code, Launch, Pattern, params},
    },
};

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "wgpu"), allow(dead_code, reason = "the tests of wgpu plant most of them"))]
pub(crate) enum Fault {
    /// The first source is read from the start of its window, whatever its view's offset.
    IgnoredOffset,
    /// The first source's strides along the outputs and along the terms are swapped.
    SwappedStrides,
    /// The first source is loaded in packs whenever its first row is aligned.
    FirstRowProvesAlignment,
    /// The first source's positions count from its buffer instead of its window.
    AbsolutePositions,
    LastTaskLostOnThreeThreads,
    /// The first text is replaced by the second, in every kernel that is compiled.
    Source(&'static str, &'static str),
    /// Every kernel's source goes through this function.
    Edit(fn(String) -> String),
    /// The driver's compiler fails on any source that contains this text, and takes the device with it.
    CompilerFailsOn(&'static str),
    /// The driver drops every submission, and reports nothing.
    AbortedWork,
}

thread_local! {
    static PLANTED: Cell<Option<Fault>> = const { Cell::new(None) };
    static PATHS: RefCell<Option<BTreeSet<String>>> = const { RefCell::new(None) };
}

/// Runs `work` with a fault planted.
pub(crate) fn with<T>(fault: Fault, work: impl FnOnce() -> T) -> T {
    let _scope = set_for_scope(&PLANTED, Some(fault));
    work()
}

/// The paths of the CPU backend that `work` takes on this thread.
pub(crate) fn paths_of(work: impl FnOnce()) -> BTreeSet<String> {
    PATHS.set(Some(BTreeSet::new()));
    work();
    PATHS.take().unwrap()
}

/// A hook: the CPU backend is taking this path.
pub(crate) fn path(path: impl Display) {
    let _ = PATHS.try_with(|paths| paths.borrow_mut().as_mut().map(|paths| paths.insert(path.to_string())));
}

/// A hook: a pool of `threads` threads is about to share `tasks` tasks.
pub(crate) fn tasks(tasks: &mut usize, threads: usize) {
    *tasks -= usize::from(matches!(PLANTED.get(), Some(Fault::LastTaskLostOnThreeThreads)) && threads == 3);
}

/// A hook: this source is about to be compiled.
pub(crate) fn source(source: &mut String) {
    match PLANTED.get() {
        Some(Fault::Source(from, to)) => *source = source.replace(from, to),
        Some(Fault::Edit(edit)) => *source = edit(std::mem::take(source)),
        _ => {}
    }
}

/// A hook: wgpu is about to build a pipeline from this source.
#[cfg(feature = "wgpu")]
pub(crate) fn compiler(source: &str, lose_device: impl FnOnce()) {
    if matches!(PLANTED.get(), Some(Fault::CompilerFailsOn(text)) if source.contains(text)) {
        lose_device();
    }
}

/// A hook: wgpu is about to submit these commands.
#[cfg(feature = "wgpu")]
pub(crate) fn submission<T>(commands: &mut Option<T>) {
    commands.take_if(|_| matches!(PLANTED.get(), Some(Fault::AbortedWork)));
}

/// A hook: the planner has made this plan.
pub(crate) fn plan(plan: &mut Plan) {
    let Some(fault) = PLANTED.get() else { return };
    // The fields of the first source: its start, and its strides along the first outer and the first inner loop.
    let (start, outer) = (params::offset("start") + 1, params::offset("loops") + MAX_RANK + 1);
    let inner = outer + MAX_RANK * (EXTRA + 2);
    for Launch { code, params, bindings, .. } in &mut plan.launches {
        let Code::Own(kernel) = code else { continue };
        let (Some(&Some(source)), is_map) = (kernel.sources.first(), matches!(kernel.pattern, Pattern::Map { .. }))
        else {
            continue;
        };
        match fault {
            Fault::IgnoredOffset if is_map => params[start] = 0,
            Fault::SwappedStrides if kernel.pattern == Pattern::Scan => params.swap(outer, inner),
            Fault::FirstRowProvesAlignment if is_map && kernel.width > 1 && params[inner] == 1 => {
                let packed = params[start] % kernel.width as i64 == 0;
                Arc::make_mut(kernel).sources[0].as_mut().unwrap().packed = packed;
            }
            Fault::AbsolutePositions => params[start] += (bindings[source.window].bytes.start / source.size) as i64,
            _ => {}
        }
    }
}
