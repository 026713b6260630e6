//! Compiles, loads and launches kernels.

use std::{
    collections::HashMap,
    ffi::{CString, c_void},
    ptr,
    sync::Arc,
};

use cudarc::driver::{result, sys};
use smallvec::SmallVec;

use super::{
    address,
    cache::Cache,
    custom,
    driver::Context,
    nvrtc::{Nvrtc, Target},
    source::source,
};
use crate::{
    base::error::Result,
    plan::gpu::{Code, GROUP, Launch},
};

/// The keys of `cuLaunchKernel`'s `extra` list, which `cuda.h` defines as macros.
const PARAM_END: *mut c_void = ptr::null_mut();
const PARAM_BUFFER_POINTER: *mut c_void = ptr::without_provenance_mut(1);
const PARAM_BUFFER_SIZE: *mut c_void = ptr::without_provenance_mut(2);

#[derive(Clone, Copy)]
struct Function {
    raw: sys::CUfunction,
    threads: u32,
}

// SAFETY: a function belongs to its context, not to a thread, and its module is never unloaded.
unsafe impl Send for Function {}

pub(super) struct Launcher {
    context: Arc<Context>,
    nvrtc: Nvrtc,
    target: Target,
    cache: Cache,
    loaded: HashMap<Code, Function>,
}

impl Launcher {
    pub(super) fn new(context: &Arc<Context>, nvrtc: Nvrtc, target: Target) -> Self {
        Self { context: Arc::clone(context), nvrtc, target, cache: Cache::from_env(), loaded: HashMap::new() }
    }

    /// Tells whether it was not loaded before.
    pub(super) fn load(&mut self, code: &Code) -> Result<bool> {
        if self.loaded.contains_key(code) {
            return Ok(false);
        }
        let (source, name, threads) = match code {
            Code::Own(kernel) => (source(kernel), kernel.family().into(), GROUP),
            Code::Custom(variant) => (custom::source(variant), custom::entry_point(variant), variant.threads()),
        };
        #[cfg(test)]
        let source = crate::testing::faults::edit(source);
        log::trace!(target: "lockstride::source", "{source}");
        let options = self.target.options();
        let image = self.cache.get_or_build(&[&source, &options.join(" "), &self.nvrtc.identity()], || {
            let compiled = self.nvrtc.compile(&source, self.target, &options).map_err(|why| match code {
                Code::Own(_) => why,
                Code::Custom(variant) => custom::blame(variant, why),
            })?;
            log::debug!("compiled {code:?} {}", compiled.log);
            Ok(compiled.image)
        })?;
        let name = CString::new(name).expect("a kernel's name is an identifier");
        // SAFETY: the image is NVRTC's whole output, whose checksum was compared if it came from disk, and the driver copies it.
        let raw = self.context.enter("cuModuleLoadData", || unsafe {
            result::module::get_function(result::module::load_data(image.as_ptr().cast())?, name)
        })?;
        self.loaded.insert(code.clone(), Function { raw, threads: threads as u32 });
        Ok(true)
    }

    /// Queues a launch of a loaded kernel.
    pub(super) fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let Function { raw, threads } = self.loaded[&launch.code];
        let pointers = launch.windows.iter().map(|window| address(window.buffer, window.bytes.start));
        let params = launch.params.iter().map(|&value| value as u64);
        let mut block: SmallVec<[u64; 256]> = pointers.chain([launch.first_group.into()]).chain(params).collect();
        let mut size = size_of_val(block.as_slice());
        let mut extra =
            [PARAM_BUFFER_POINTER, block.as_mut_ptr().cast(), PARAM_BUFFER_SIZE, (&raw mut size).cast(), PARAM_END];
        let (stream, none) = (self.context.stream, ptr::null_mut());
        // SAFETY: the block has the layout of the kernel's `Params` and is copied by the call. The planner, or the
        // author of a custom kernel, keeps every access inside the windows, which are freed in stream order.
        self.context.enter("cuLaunchKernel", || unsafe {
            sys::cuLaunchKernel(raw, launch.groups, 1, 1, threads, 1, 1, 0, stream, none, extra.as_mut_ptr()).result()
        })
    }
}
