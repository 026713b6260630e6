//! The extension module `lockstride._core`, which is written on the crate's public API.
//!
//! It has the classes, promotion, indexing and the exchange of memory. The Python modules beside it add the rest of the array API
//! standard. Every call that may use a device goes through [`call::run`].

mod array;
mod autograd;
mod buffer;
mod call;
#[path = "../../src/bin/lockstride/command/mod.rs"]
mod command;
mod device;
mod distributed;
mod dlpack;
mod dtype;
mod elementwise;
mod files;
mod incoming;
mod indexing;
mod lists;
mod nn;
mod operand;
mod ops;
mod random;
mod replay;
mod signals;
mod sparse;
mod train;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `lockstride` command, and gives its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    // SAFETY: only `lockstride.__main__` calls it, in a process that has started no thread.
    py.detach(|| unsafe { command::run(arguments) })
}

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_RANK", lockstride::MAX_RANK)?;
    module.add("NUMERICS_VERSION", lockstride::NUMERICS_VERSION)?;
    module.add_class::<array::Array>()?;
    module.add_class::<autograd::Gradients>()?;
    module.add_class::<device::Device>()?;
    module.add_class::<distributed::Group>()?;
    module.add_class::<distributed::ShardedArray>()?;
    module.add_class::<distributed::ShardedSparseArray>()?;
    module.add_class::<random::Generator>()?;
    module.add_class::<replay::Profile>()?;
    module.add_class::<replay::Recording>()?;
    module.add_class::<sparse::SparseArray>()?;
    module.add_class::<train::Checkpoint>()?;
    module.add_class::<train::Optimizer>()?;
    module.add_class::<train::Parameters>()?;
    module.add_function(wrap_pyfunction!(buffer::from_buffer, module)?)?;
    module.add_function(wrap_pyfunction!(call::set_scopes, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::from_capsule, module)?)?;
    module.add_function(wrap_pyfunction!(lists::from_lists, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    let parts = [
        autograd::register,
        device::register,
        distributed::register,
        dtype::register,
        elementwise::register,
        files::register,
        nn::register,
        ops::register,
        random::register,
        replay::register,
        signals::register,
        sparse::register,
        train::register,
    ];
    parts.into_iter().try_for_each(|register| register(module))?;
    // The Python modules choose what is public.
    module.delattr("__all__")
}
