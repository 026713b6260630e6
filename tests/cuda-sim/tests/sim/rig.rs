//! Compiles a kernel and runs it on a simulated GPU of its own.

use std::{ffi::CString, path::Path, sync::LazyLock};

use cuda_sim::{Command, Fault, Gpu, Launch, Settings, Status};
use cudarc::nvrtc;

/// Once NVRTC is open by its full path, cudarc finds it by name.
static NVRTC: LazyLock<Result<Option<libloading::Library>, &str>> = LazyLock::new(|| {
    let folder = std::env::var_os("LOCKSTRIDE_NVRTC").unwrap_or_default();
    // SAFETY: these only open NVIDIA's library.
    unsafe {
        let open = |name| libloading::Library::new(Path::new(&folder).join(name)).ok();
        let library = open("libnvrtc.so.13").or_else(|| open("libnvrtc.so.12"));
        if nvrtc::sys::is_culib_present() { Ok(library) } else { Err("run under `scripts/with-driver nvrtc`") }
    }
});

/// The PTX of a kernel `k(T* x, T* y)` with this body, in which `t` is the thread's number in its block.
pub fn compile(element: &str, body: &str) -> Option<CString> {
    crate::common::optional("nvrtc", NVRTC.as_ref())?;
    let source = format!(
        "using T = {element}; extern \"C\" __global__ void k(T* x, T* y) {{ unsigned t = threadIdx.x; {body} }}"
    );
    let options = nvrtc::CompileOptions { fmad: Some(false), arch: Some("compute_80"), ..Default::default() };
    Some(CString::new(nvrtc::compile_ptx_with_opts(source, options).unwrap().to_src()).unwrap())
}

pub struct Rig {
    pub gpu: Gpu,
    pub stream: usize,
}

impl Rig {
    pub fn new(settings: Settings) -> Self {
        // A driver newer than any compiler, since this loads PTX.
        let mut gpu = Gpu::new(Settings { driver: 99_000, ..settings });
        Self { stream: gpu.create_stream(), gpu }
    }

    pub fn load(&mut self, ptx: &CString) -> Result<usize, Fault> {
        // SAFETY: the text ends in NUL.
        let module = unsafe { self.gpu.load_module(ptx.as_ptr().cast()) }?;
        self.gpu.function(module, "k")
    }

    pub fn queue(&mut self, command: Command) -> Result<(), Fault> {
        // SAFETY: the copies below wait before their memory goes.
        self.gpu.call(|gpu| unsafe { gpu.enqueue(self.stream, command) })
    }

    pub fn wait(&mut self) -> Result<(), Fault> {
        self.gpu.call(|gpu| gpu.synchronize(self.stream))
    }

    pub fn write(&mut self, dst: u64, words: &[u64]) -> Result<(), Fault> {
        self.queue(Command::ToDevice {
            dst,
            src: std::ptr::slice_from_raw_parts(words.as_ptr().cast(), size_of_val(words)),
        })?;
        self.wait()
    }

    pub fn read(&mut self, src: u64, len: usize) -> Result<Vec<u64>, Fault> {
        let mut words = vec![0u64; len];
        self.queue(Command::ToHost {
            dst: std::ptr::slice_from_raw_parts_mut(words.as_mut_ptr().cast(), 8 * len),
            src,
        })?;
        self.wait().map(|()| words)
    }

    /// Queues `ptx` on `x` as input and on an unwritten `y` of `outputs` words, whose addresses it gives.
    pub fn start(
        &mut self,
        ptx: &CString,
        [blocks, threads]: [u32; 2],
        x: &[u64],
        outputs: usize,
    ) -> Result<[u64; 2], Fault> {
        let addresses = [self.gpu.allocate(8 * x.len() as u64)?, self.gpu.allocate(8 * outputs as u64)?];
        self.write(addresses[0], x)?;
        let launch = launch(self.load(ptx)?, [blocks, 1, 1], [threads, 1, 1], &addresses);
        self.queue(Command::Launch(launch)).map(|()| addresses)
    }
}

pub fn launch(function: usize, grid: [u32; 3], block: [u32; 3], pointers: &[u64]) -> Launch {
    Launch {
        function,
        grid,
        block,
        dynamic_shared: 0,
        params: pointers.iter().flat_map(|pointer| pointer.to_le_bytes()).collect(),
    }
}

#[track_caller]
pub fn assert_fault<T: std::fmt::Debug>(result: Result<T, Fault>, status: Status, mentions: &[&str]) {
    let fault = result.unwrap_err();
    assert!(fault.status == status && mentions.iter().all(|part| fault.message.contains(part)), "{fault:?}");
}
