//! The entry points of the CUDA driver API that lockstride uses.
//!
//! # Safety
//! Pointer arguments must be valid as `cuda.h` describes. A `&mut` stands for a pointer to an output.

#![allow(non_snake_case, clippy::missing_safety_doc)]

use std::{
    cell::{Cell, RefCell},
    ffi::{CStr, CString, c_char, c_void},
    ptr, slice,
    sync::{Mutex, PoisonError},
};

use crate::{
    Command, Gpu, Launch, Settings,
    fault::{Result, Status, bail, fault},
    gpu::{MAX_GRID, is_tegra},
};

const NAME: &CStr = c"Simulated CUDA device (cuda-sim)";

/// The handle of the only context: the device's primary one.
const CONTEXT: usize = 0xc0;

/// `None` until `cuInit`.
static GPU: Mutex<Option<Gpu>> = Mutex::new(None);

thread_local! {
    /// How often this thread has pushed the context. It has no destructor, so it is still usable while the thread ends.
    static PUSHES: Cell<usize> = const { Cell::new(0) };
    /// How many calls of the driver this thread has made.
    static CALLS: Cell<u64> = const { Cell::new(0) };
    /// The message of this thread's last fault, which `cuGetErrorString` returns.
    static LAST: RefCell<CString> = RefCell::default();
}

/// No real driver has this function. It tells the library that the device is simulated, and lets a test count calls.
#[unsafe(no_mangle)]
pub extern "C" fn cuda_sim_calls() -> u64 {
    CALLS.get()
}

/// No real driver has this function either. It sets [`Settings::traffic`] to a path in UTF-8, or to none if that is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuda_sim_count(path: *const u8, len: usize) -> u32 {
    // SAFETY: the path has that many bytes.
    let path = String::from_utf8_lossy(unsafe { slice::from_raw_parts(path, len) }).into_owned();
    with_gpu(|gpu| put(&mut gpu.settings.traffic, (len > 0).then(|| path.into())))
}

/// Turns the result of a driver call into its `CUresult`. It also counts the call, and keeps any fault's message.
fn status(result: Result<()>) -> u32 {
    CALLS.set(CALLS.get() + 1);
    let Err(fault) = result else { return 0 };
    let message = CString::new(format!("cuda-sim: {}", fault.message)).unwrap_or_default();
    // While the thread ends there is nowhere to keep it, and the fault is sticky anyway.
    let _ = LAST.try_with(|last| last.replace(message));
    fault.status as u32
}

fn with_gpu(call: impl FnOnce(&mut Gpu) -> Result<()>) -> u32 {
    let mut gpu = GPU.lock().unwrap_or_else(PoisonError::into_inner);
    status(gpu.as_mut().ok_or_else(|| fault!(NotInitialized, "cuInit was not called")).and_then(call))
}

fn on_device(device: i32, call: impl FnOnce(&mut Gpu) -> Result<()>) -> u32 {
    with_gpu(|gpu| if device == 0 { call(gpu) } else { bail!(InvalidDevice, "there is no device {device}") })
}

fn in_context(call: impl FnOnce(&mut Gpu) -> Result<()>) -> u32 {
    with_gpu(|gpu| {
        gpu.call(
            |gpu| {
                if PUSHES.get() > 0 { call(gpu) } else { bail!(InvalidContext, "no context is bound to this thread") }
            },
        )
    })
}

fn with_pools(call: impl FnOnce(&mut Gpu) -> Result<()>) -> u32 {
    in_context(
        |gpu| if gpu.settings.pools { call(gpu) } else { bail!(NotSupported, "this device has no memory pools") },
    )
}

unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> i32;
    safe fn malloc(bytes: usize) -> *mut c_void;
    fn free(start: *mut c_void);
    safe fn _exit(status: i32) -> !;
}

/// Runs the work that nothing waited for, so that a fault in it still fails the process.
extern "C" fn finish() {
    // Another thread may be in the middle of a call.
    let Ok(mut gpu) = GPU.try_lock() else { return };
    // A fault that was already sticky has been reported.
    if let Some(Ok(Err(fault))) = gpu.as_mut().map(|gpu| gpu.call(|gpu| Ok(gpu.drain()))) {
        eprintln!("cuda-sim: in work that nothing waited for: {}", fault.message);
        _exit(70);
    }
}

fn put<T>(output: &mut T, value: T) -> Result<()> {
    *output = value;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorName(code: u32, name: &mut *const c_char) -> u32 {
    *name = Status::name_of(code).map_or(ptr::null(), CStr::as_ptr);
    if name.is_null() { Status::InvalidValue as u32 } else { 0 }
}

/// The text is that of this thread's last fault, and lasts until its next.
#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorString(_code: u32, text: &mut *const c_char) -> u32 {
    *text = LAST.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr());
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDriverGetVersion(version: &mut u32) -> u32 {
    status(Settings::from_env().and_then(|settings| put(version, settings.driver)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(flags: u32) -> u32 {
    if flags != 0 {
        return status(Err(fault!(InvalidValue, "the flags of cuInit must be 0")));
    }
    let mut gpu = GPU.lock().unwrap_or_else(PoisonError::into_inner);
    status(Settings::from_env().map(|settings| {
        if gpu.is_none() {
            *gpu = Some(Gpu::new(settings));
            atexit(finish);
        }
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(count: &mut i32) -> u32 {
    with_gpu(|_| put(count, 1))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGet(device: &mut i32, ordinal: i32) -> u32 {
    on_device(ordinal, |_| put(device, ordinal))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, len: i32, device: i32) -> u32 {
    on_device(device, |_| {
        if len <= NAME.count_bytes() as i32 {
            bail!(InvalidValue, "{len} bytes do not hold the name");
        }
        // SAFETY: the caller has room for `len` bytes.
        unsafe { name.copy_from(NAME.as_ptr(), NAME.count_bytes() + 1) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(value: &mut u32, attribute: u32, device: i32) -> u32 {
    const MAX_GRID_DIM_X: u32 = 5;
    const KERNEL_EXEC_TIMEOUT: u32 = 17;
    const INTEGRATED: u32 = 18;
    const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
    const COMPUTE_CAPABILITY_MINOR: u32 = 76;
    const MEMORY_POOLS_SUPPORTED: u32 = 115;
    on_device(device, |gpu| match attribute {
        MAX_GRID_DIM_X => put(value, MAX_GRID[0]),
        KERNEL_EXEC_TIMEOUT => put(value, 1),
        INTEGRATED => put(value, is_tegra(gpu.settings.architecture).into()),
        COMPUTE_CAPABILITY_MAJOR => put(value, gpu.settings.architecture / 10),
        COMPUTE_CAPABILITY_MINOR => put(value, gpu.settings.architecture % 10),
        MEMORY_POOLS_SUPPORTED => put(value, gpu.settings.pools.into()),
        _ => bail!(InvalidValue, "the simulator does not know attribute {attribute}"),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> u32 {
    on_device(device, |_| put(context, CONTEXT))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxPushCurrent_v2(context: usize) -> u32 {
    with_gpu(|_| {
        if context != CONTEXT {
            bail!(InvalidContext, "{context:#x} is no context");
        }
        PUSHES.set(PUSHES.get() + 1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxPopCurrent_v2(context: &mut usize) -> u32 {
    with_gpu(|_| {
        PUSHES.set(
            PUSHES.get().checked_sub(1).ok_or_else(|| fault!(InvalidContext, "no context is bound to this thread"))?,
        );
        put(context, CONTEXT)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetDevice(device: &mut i32) -> u32 {
    in_context(|_| put(device, 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) -> u32 {
    // SAFETY: no host memory is involved.
    in_context(|gpu| unsafe { gpu.enqueue(stream, Command::Wait(event)) })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(stream: &mut usize, _flags: u32) -> u32 {
    in_context(|gpu| put(stream, gpu.create_stream()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamSynchronize(stream: usize) -> u32 {
    in_context(|gpu| gpu.synchronize(stream).and_then(|()| gpu.log(r#"{"wait":true}"#)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventCreate(event: &mut usize, _flags: u32) -> u32 {
    in_context(|gpu| put(event, gpu.create_event()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventRecord(event: usize, stream: usize) -> u32 {
    // SAFETY: no host memory is involved.
    in_context(|gpu| unsafe { gpu.enqueue(stream, Command::Record(event)) })
}

/// An event that is not ready is no fault, so that answer is not sticky.
#[unsafe(no_mangle)]
pub extern "C" fn cuEventQuery(event: usize) -> u32 {
    let mut is_passed = true;
    let status = in_context(|gpu| put(&mut is_passed, gpu.query_event(event)?));
    if is_passed { status } else { Status::NotReady as u32 }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventSynchronize(event: usize) -> u32 {
    in_context(|gpu| {
        while !gpu.query_event(event)? {}
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventElapsedTime(milliseconds: &mut f32, start: usize, end: usize) -> u32 {
    in_context(|gpu| put(milliseconds, gpu.elapsed(start, end)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventDestroy_v2(event: usize) -> u32 {
    in_context(|gpu| gpu.destroy_event(event))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchHostFunc(
    stream: usize,
    function: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
) -> u32 {
    // SAFETY: the API asks the same of its caller.
    in_context(|gpu| unsafe { gpu.enqueue(stream, Command::Host(function, data)) })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAlloc_v2(address: &mut u64, bytes: usize) -> u32 {
    in_context(|gpu| put(address, gpu.allocate(bytes as u64)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocAsync(address: &mut u64, bytes: usize, _stream: usize) -> u32 {
    with_pools(|gpu| put(address, gpu.allocate(bytes as u64)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostAlloc(start: &mut *mut c_void, bytes: usize, _flags: u32) -> u32 {
    in_context(|_| match malloc(bytes) {
        memory if memory.is_null() => bail!(OutOfMemory, "the host has no {bytes} bytes to pin"),
        memory => put(start, memory),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemFreeHost(start: *mut c_void) -> u32 {
    // SAFETY: it came from `cuMemHostAlloc`, and no queued copy is left to use it.
    in_context(|gpu| gpu.drain().map(|()| unsafe { free(start) }))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2(address: u64) -> u32 {
    in_context(|gpu| gpu.free(address))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeAsync(address: u64, stream: usize) -> u32 {
    // SAFETY: no host memory is involved.
    with_pools(|gpu| unsafe { gpu.enqueue(stream, Command::Free(address)) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyHtoDAsync_v2(dst: u64, src: *const u8, bytes: usize, stream: usize) -> u32 {
    // SAFETY: the API asks the same of its caller.
    in_context(|gpu| unsafe {
        gpu.enqueue(stream, Command::ToDevice { dst, src: ptr::slice_from_raw_parts(src, bytes) })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyDtoHAsync_v2(dst: *mut u8, src: u64, bytes: usize, stream: usize) -> u32 {
    // SAFETY: the API asks the same of its caller.
    in_context(|gpu| unsafe {
        gpu.enqueue(stream, Command::ToHost { dst: ptr::slice_from_raw_parts_mut(dst, bytes), src })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpyDtoDAsync_v2(dst: u64, src: u64, bytes: usize, stream: usize) -> u32 {
    // SAFETY: no host memory is involved.
    in_context(|gpu| unsafe { gpu.enqueue(stream, Command::Within { dst, src, bytes }) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleLoadData(module: &mut usize, image: *const u8) -> u32 {
    // SAFETY: the API asks the same of its caller.
    in_context(|gpu| put(module, unsafe { gpu.load_module(image) }?))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuModuleUnload(module: usize) -> u32 {
    in_context(|gpu| gpu.unload_module(module))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleGetFunction(function: &mut usize, module: usize, name: *const c_char) -> u32 {
    // SAFETY: the name is a C string.
    in_context(|gpu| put(function, gpu.function(module, &unsafe { CStr::from_ptr(name) }.to_string_lossy())?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchKernel(
    function: usize,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared: u32,
    stream: usize,
    separate_params: *const *const u8,
    extra: *const *const u8,
) -> u32 {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let params = KernelParams { function, grid, block, dynamic_shared, separate_params, extra };
    // SAFETY: `extra` is as the API describes, and a launch keeps no host memory.
    in_context(|gpu| unsafe { gpu.enqueue(stream, Command::Launch(params.launch()?)) })
}

/// The start of `CUDA_KERNEL_NODE_PARAMS_v2`. The rest is ignored when there is a function.
#[repr(C)]
pub struct KernelParams {
    pub function: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub separate_params: *const *const u8,
    pub extra: *const *const u8,
}

impl KernelParams {
    unsafe fn launch(&self) -> Result<Launch> {
        let Self { function, grid, block, dynamic_shared, separate_params, extra } = *self;
        if !separate_params.is_null() || extra.is_null() {
            bail!(NotSupported, "pass the parameters as one block in `extra`, so that their size can be checked");
        }
        // SAFETY: `extra` is as the API describes.
        Ok(Launch { function, grid, block, dynamic_shared, params: unsafe { parameter_block(extra) }? })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphCreate(graph: &mut usize, _flags: u32) -> u32 {
    in_context(|gpu| put(graph, gpu.create_graph()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGraphAddKernelNode_v2(
    node: &mut usize,
    graph: usize,
    dependencies: *const usize,
    count: usize,
    params: &KernelParams,
) -> u32 {
    // SAFETY: the API asks the same of its caller.
    in_context(|gpu| unsafe {
        let dependencies = if count == 0 { &[] } else { slice::from_raw_parts(dependencies, count) };
        put(node, gpu.add_kernel_node(graph, dependencies, params.launch()?)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphInstantiateWithFlags(executable: &mut usize, graph: usize, _flags: u64) -> u32 {
    in_context(|gpu| put(executable, gpu.instantiate(graph)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGraphExecKernelNodeSetParams_v2(
    executable: usize,
    node: usize,
    params: &KernelParams,
) -> u32 {
    // SAFETY: the API asks the same of its caller.
    in_context(|gpu| gpu.set_kernel_node(executable, node, unsafe { params.launch() }?))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphLaunch(executable: usize, stream: usize) -> u32 {
    in_context(|gpu| gpu.launch_graph(executable, stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphExecDestroy(executable: usize) -> u32 {
    in_context(|gpu| gpu.destroy_executable(executable))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphDestroy(graph: usize) -> u32 {
    in_context(|gpu| gpu.destroy_graph(graph))
}

/// Copies the block that a list of keys and values describes.
unsafe fn parameter_block(mut extra: *const *const u8) -> Result<Vec<u8>> {
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let (mut start, mut len) = (None, None);
    // SAFETY: the list ends in a null key, and each value is what its key says.
    unsafe {
        while !extra.read().is_null() {
            match extra.read().addr() {
                BUFFER_POINTER => start = Some(extra.add(1).read()),
                BUFFER_SIZE => len = Some(extra.add(1).read().cast::<usize>().read()),
                key => bail!(InvalidValue, "unknown key {key} in `extra`"),
            }
            extra = extra.add(2);
        }
        let (start, len) = start.zip(len).ok_or_else(|| fault!(InvalidValue, "`extra` needs a buffer and its size"))?;
        Ok(slice::from_raw_parts(start, len).to_vec())
    }
}
