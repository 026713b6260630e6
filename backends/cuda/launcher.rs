//! Compiles, loads and launches kernels.

use std::{
    ffi::{CString, c_void},
    ptr,
    sync::Arc,
};

use cudarc::driver::{result, sys};
use smallvec::SmallVec;

use super::{
    address, custom,
    driver::Context,
    nvrtc::{Nvrtc, Target},
    source::source,
};
use crate::{
    backends::{
        disk_cache::DiskCache,
        kernel_cache::{self, KernelCache},
    },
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

/// A loaded kernel, with the module that holds it.
pub(super) struct Function {
    context: Arc<Context>,
    module: sys::CUmodule,
    raw: sys::CUfunction,
    threads: u32,
}

// SAFETY: a module belongs to its context, not to a thread.
unsafe impl Send for Function {}
// SAFETY: the driver API is thread-safe.
unsafe impl Sync for Function {}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: its queued launches are done, and no graph holds it.
        let unload = || self.context.enter("cuModuleUnload", || unsafe { result::module::unload(self.module) });
        // A fault that gets here is sticky, so the next call reports it.
        if let Err(why) = self.context.wait().and_then(|()| unload()) {
            log::debug!("{why}");
        }
    }
}

pub(super) struct Launcher {
    context: Arc<Context>,
    nvrtc: Nvrtc,
    target: Target,
    cache: DiskCache,
    pub loaded: KernelCache<Arc<Function>>,
}

impl Launcher {
    pub(super) fn new(context: &Arc<Context>, nvrtc: Nvrtc, target: Target) -> Self {
        Self {
            context: Arc::clone(context),
            nvrtc,
            target,
            cache: DiskCache::from_env("cuda"),
            loaded: KernelCache::new(kernel_cache::ON_A_GPU),
        }
    }

    /// Compiles and loads those of `codes` that are not loaded, and returns whether there were any. All then stay loaded
    /// until the next call.
    pub(super) fn load<'a>(&mut self, codes: impl IntoIterator<Item = &'a Code>) -> Result<bool> {
        self.loaded.trim();
        let missing = self.loaded.missing(codes);
        if missing.is_empty() {
            return Ok(false);
        }
        let source_of = |code: &Code| match code {
            Code::Own(kernel) => source(kernel),
            Code::Custom(variant) => custom::source(variant),
        };
        let jobs: Vec<_> = missing.into_iter().map(|code| (code, Code::traced(source_of(code)))).collect();
        let (options, compiler) = (self.target.options(), self.nvrtc.identity());
        self.loaded.fill(&jobs, kernel_cache::MOST_COMPILERS, |code, source| {
            let entry = self.cache.entry(&[source, &options.join(" "), &compiler]);
            if let Some(image) = entry.read() {
                return Function::load(&self.context, code, &image);
            }
            let compiled = self.nvrtc.compile(source, self.target, &options).map_err(|why| match code {
                Code::Own(_) => why,
                Code::Custom(variant) => custom::blame(variant, why),
            })?;
            log::debug!("compiled {code:?} {}", compiled.log);
            entry.write(&compiled.image);
            Function::load(&self.context, code, &compiled.image)
        })?;
        Ok(true)
    }

    /// Queues a launch of a loaded kernel.
    pub(super) fn launch(&self, submission: Submission<'_>, launch: &Launch) -> Result<()> {
        self.loaded.get(&launch.code).describe(submission, launch, |params| {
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

impl Function {
    /// Loads the `image` that NVRTC made of `code`.
    fn load(context: &Arc<Context>, code: &Code, image: &[u8]) -> Result<Arc<Self>> {
        let (name, threads) = match code {
            Code::Own(kernel) => (kernel.family().into(), GROUP),
            Code::Custom(variant) => (custom::entry_point(variant), variant.threads()),
        };
        let name = CString::new(name).expect("a kernel's name is an identifier");
        // SAFETY: the image is NVRTC's whole output, whose checksum was compared if it came from disk, and the driver
        // copies it.
        let module =
            context.enter("cuModuleLoadData", || unsafe { result::module::load_data(image.as_ptr().cast()) })?;
        let mut function = Self { context: Arc::clone(context), module, raw: ptr::null_mut(), threads: threads as u32 };
        // SAFETY: the module is loaded.
        function.raw =
            context.enter("cuModuleGetFunction", || unsafe { result::module::get_function(module, name) })?;
        Ok(Arc::new(function))
    }

    /// Gives `call` the driver's description of a launch of this kernel. Its pointers last only for that call.
    pub(super) fn describe<T>(
        &self,
        submission: Submission<'_>,
        launch: &Launch,
        call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T,
    ) -> T {
        let pointers =
            launch.bindings.iter().map(|binding| address(submission.buffers[binding.slot], binding.bytes.start));
        let mut block: SmallVec<[u64; 256]> = pointers.chain([launch.first_group.into()]).collect();
        block.extend_from_slice(bytemuck::cast_slice(&launch.fields(submission.numbers)));
        let mut size = size_of_val(block.as_slice());
        let mut extra =
            [PARAM_BUFFER_POINTER, block.as_mut_ptr().cast(), PARAM_BUFFER_SIZE, (&raw mut size).cast(), PARAM_END];
        call(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.raw,
            gridDimX: launch.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: ptr::null_mut(),
            extra: extra.as_mut_ptr(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        })
    }
}
