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
    plan::{
        Submission,
        gpu::{Code, GROUP, Launch},
    },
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

    /// Compiles and loads `code` unless it is loaded already, and returns whether it had to.
    pub(super) fn load(&mut self, code: &Code) -> Result<bool> {
        if self.loaded.contains_key(code) {
            return Ok(false);
        }
        let (source, name, threads) = match code {
            Code::Own(kernel) => (source(kernel), kernel.family().into(), GROUP),
            Code::Custom(variant) => (custom::source(variant), custom::entry_point(variant), variant.threads()),
        };
        let source = Code::traced(source);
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
        // SAFETY: the image is NVRTC's whole output, whose checksum was compared if it came from disk, and the driver
        // copies it.
        let raw = self.context.enter("cuModuleLoadData", || unsafe {
            result::module::get_function(result::module::load_data(image.as_ptr().cast())?, name)
        })?;
        self.loaded.insert(code.clone(), Function { raw, threads: threads as u32 });
        Ok(true)
    }

    pub(super) fn load_all(&mut self, submission: Submission<'_>) -> Result<()> {
        submission.plan.launches.iter().try_for_each(|launch| self.load(&launch.code).map(drop))
    }

    /// Gives `call` the driver's description of a launch of a loaded kernel. Its pointers last only for that call.
    pub(super) fn describe<T>(
        &self,
        submission: Submission<'_>,
        launch: &Launch,
        call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T,
    ) -> T {
        let Function { raw, threads } = self.loaded[&launch.code];
        let pointers =
            launch.bindings.iter().map(|binding| address(submission.buffers[binding.slot], binding.bytes.start));
        let mut block: SmallVec<[u64; 256]> = pointers.chain([launch.first_group.into()]).collect();
        block.extend_from_slice(bytemuck::cast_slice(&launch.fields(submission.numbers)));
        let mut size = size_of_val(block.as_slice());
        let mut extra =
            [PARAM_BUFFER_POINTER, block.as_mut_ptr().cast(), PARAM_BUFFER_SIZE, (&raw mut size).cast(), PARAM_END];
        call(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: raw,
            gridDimX: launch.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: ptr::null_mut(),
            extra: extra.as_mut_ptr(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        })
    }

    /// Queues a launch of a loaded kernel.
    pub(super) fn launch(&self, submission: Submission<'_>, launch: &Launch) -> Result<()> {
        self.describe(submission, launch, |params| {
            let sys::CUDA_KERNEL_NODE_PARAMS { func, gridDimX: grid, blockDimX: block, extra, .. } = *params;
            // SAFETY: the parameters have the layout of the kernel's `Params` and are copied by the call. The planner,
            // or the author of a custom kernel, keeps every access inside the windows, which are freed in stream order.
            self.context.enter("cuLaunchKernel", || unsafe {
                sys::cuLaunchKernel(func, grid, 1, 1, block, 1, 1, 0, self.context.stream, ptr::null_mut(), extra)
                    .result()
            })
        })
    }
}
