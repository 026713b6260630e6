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
    driver::Context,
    nvrtc::{Nvrtc, Target},
    source::source,
};
use crate::{
    error::Result,
    plan::gpu::{GROUP, Kernel, Launch},
};

/// The keys of `cuLaunchKernel`'s `extra` list, which `cuda.h` defines as macros.
const PARAM_END: *mut c_void = ptr::null_mut();
const PARAM_BUFFER_POINTER: *mut c_void = ptr::without_provenance_mut(1);
const PARAM_BUFFER_SIZE: *mut c_void = ptr::without_provenance_mut(2);

#[derive(Clone, Copy)]
pub(super) struct Function(sys::CUfunction);

// SAFETY: a function belongs to its context, not to a thread, and its module is never unloaded.
unsafe impl Send for Function {}

pub(super) struct Launcher {
    context: Arc<Context>,
    nvrtc: Nvrtc,
    target: Target,
    cache: Cache,
    loaded: HashMap<Kernel, Function>,
}

impl Launcher {
    pub(super) fn new(context: &Arc<Context>, nvrtc: Nvrtc, target: Target) -> Self {
        Self { context: Arc::clone(context), nvrtc, target, cache: Cache::from_env(), loaded: HashMap::new() }
    }

    pub(super) fn function(&mut self, kernel: &Kernel) -> Result<Function> {
        if let Some(&function) = self.loaded.get(kernel) {
            return Ok(function);
        }
        let (source, options) = (source(kernel), self.target.options());
        #[cfg(test)]
        let source = crate::probe::edit(source);
        let image = self.cache.get_or_build(&[&source, &options.join(" "), &self.nvrtc.identity()], || {
            let compiled = self.nvrtc.compile(&source, self.target, &options)?;
            log::debug!("compiled {kernel:?} {}", compiled.log);
            Ok(compiled.image)
        })?;
        let name = CString::new(kernel.family()).expect("a family's name has no NUL");
        // SAFETY: the image is NVRTC's whole output, and the driver copies it.
        let function = self.context.enter("cuModuleLoadData", || unsafe {
            result::module::get_function(result::module::load_data(image.as_ptr().cast())?, name).map(Function)
        })?;
        self.loaded.insert(kernel.clone(), function);
        Ok(function)
    }

    pub(super) fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Function(function) = self.function(&launch.kernel)?;
        let pointers = launch.windows.iter().map(|window| address(window.buffer, window.bytes.start));
        let params = launch.params.iter().map(|&value| value as u64);
        let mut block: SmallVec<[u64; 256]> = pointers.chain([launch.first_group.into()]).chain(params).collect();
        let mut size = size_of_val(block.as_slice());
        let mut extra =
            [PARAM_BUFFER_POINTER, block.as_mut_ptr().cast(), PARAM_BUFFER_SIZE, (&raw mut size).cast(), PARAM_END];
        let (stream, none) = (self.context.stream, ptr::null_mut());
        // SAFETY: the block has the layout of the kernel's `Params` and is copied by the call. The
        // planner keeps every access inside the windows, which are freed in stream order.
        self.context.enter("cuLaunchKernel", || unsafe {
            sys::cuLaunchKernel(function, launch.groups, 1, 1, GROUP as u32, 1, 1, 0, stream, none, extra.as_mut_ptr())
                .result()
        })
    }
}
