//! Loads and calls NVRTC, NVIDIA's run-time compiler.
//!
//! cudarc would open the first NVRTC on the loader's path, once for the process. Opening it here lets
//! a setting win, and lets each GPU have a version that suits it and its driver.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fmt,
    path::{Path, PathBuf},
    ptr,
};

use libloading::Library;

use crate::base::error::{Result, bail, error};

type Program = *mut c_void;
type Status = c_int;

/// Generic lambdas need the default execution space. `--fmad=false` forbids contraction. `-lineinfo` leaves the machine code as it is, and gives
/// profilers and sanitizers the source lines and the PTX.
const OPTIONS: [&str; 7] = [
    "--std=c++17",
    "--device-as-default-execution-space",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "-lineinfo",
];

/// The compute capabilities of NVIDIA's Tegra parts, such as Jetson.
const TEGRA: [u32; 7] = [53, 62, 72, 87, 88, 101, 110];

/// What to compile to. The number is a compute capability, such as 89.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    /// Machine code, which any driver of NVRTC's major version or later loads.
    Cubin(u32),
    /// PTX for the driver to compile, for a GPU that NVRTC does not know.
    Ptx(u32),
}

impl Target {
    /// The best target for a GPU among the architectures that a compiler knows.
    pub(super) fn choose(known: &[u32], gpu: u32) -> Option<Self> {
        // Machine code runs on later GPUs of the same major version, but Tegra's runs only on the very same part, and a
        // Tegra runs no other.
        let runs =
            |arch: u32| arch == gpu || (arch / 10 == gpu / 10 && !TEGRA.contains(&arch) && !TEGRA.contains(&gpu));
        let earlier = || known.iter().copied().filter(|&arch| arch <= gpu);
        let ptx = || earlier().filter(|arch| !TEGRA.contains(arch)).max().map(Self::Ptx);
        earlier().filter(|&arch| runs(arch)).max().map(Self::Cubin).or_else(ptx)
    }

    pub(super) fn options(self) -> Vec<String> {
        let arch = match self {
            Self::Cubin(arch) => format!("--gpu-architecture=sm_{arch}"),
            Self::Ptx(arch) => format!("--gpu-architecture=compute_{arch}"),
        };
        OPTIONS.iter().map(|&option| option.into()).chain([arch]).collect()
    }
}

pub(super) struct Nvrtc {
    /// Never unloaded: NVRTC leaves thread-local destructors behind.
    library: &'static Library,
    path: PathBuf,
    pub version: (u32, u32),
    pub architectures: Vec<u32>,
}

pub(super) struct Compiled {
    /// A cubin, or PTX that ends in NUL.
    pub image: Vec<u8>,
    pub log: String,
}

/// Calls an NVRTC function whose parameters have the given types, and checks its status.
macro_rules! call {
    ($nvrtc:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: each use gives the signature from `nvrtc.h`, and pointers that are valid for the call.
        match unsafe { $nvrtc.library.get::<unsafe extern "C" fn($($type),*) -> Status>(stringify!($name)) } {
            // SAFETY: as above.
            Ok(function) => match unsafe { function($($argument),*) } {
                0 => Ok(()),
                status => Err(error!(Driver, "{} failed with status {status}", stringify!($name))),
            },
            Err(_) => Err(error!(Unavailable, "it has no function {}", stringify!($name))),
        }
    };
}

/// Fetches an output of a program through its pair of functions.
macro_rules! output {
    ($nvrtc:expr, $program:expr, $size:ident, $get:ident) => {{
        let mut size = 0;
        call!($nvrtc, $size($program => Program, &mut size => *mut usize))?;
        let mut bytes = vec![0u8; size];
        call!($nvrtc, $get($program => Program, bytes.as_mut_ptr() => *mut u8))?;
        bytes
    }};
}

fn load(path: &Path) -> Result<&'static Library> {
    // SAFETY: this is NVIDIA's library, or one that the user named as such.
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(why) => bail!(Unavailable, "{}", std::error::Error::source(&why).unwrap_or(&why)),
    }
}

impl Nvrtc {
    /// Loads NVRTC from `path`, which is a file, or a bare name for the loader to find.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let mut nvrtc = Self { library: load(path)?, path: path.into(), version: (0, 0), architectures: Vec::new() };
        let (mut major, mut minor, mut count) = (0, 0, 0);
        call!(nvrtc, nvrtcVersion(&mut major => *mut u32, &mut minor => *mut u32))?;
        call!(nvrtc, nvrtcGetNumSupportedArchs(&mut count => *mut u32))?;
        nvrtc.version = (major, minor);
        nvrtc.architectures = vec![0; count as usize];
        call!(nvrtc, nvrtcGetSupportedArchs(nvrtc.architectures.as_mut_ptr() => *mut u32))?;

        // NVRTC opens its builtins library by name when it compiles, and some builds do not look in their own folder.
        let builtins = path.with_file_name(if cfg!(windows) {
            format!("nvrtc-builtins64_{major}{minor}.dll")
        } else {
            format!("libnvrtc-builtins.so.{major}.{minor}")
        });
        if path.is_absolute() && builtins.exists() {
            load(&builtins)?;
        }
        Ok(nvrtc)
    }

    /// Identifies this build of NVRTC for the cache key. NVRTC reports no patch version, so the file's size is used
    /// instead.
    pub(super) fn identity(&self) -> String {
        let size = self.path.metadata().ok().filter(|_| self.path.is_absolute()).map(|file| file.len());
        format!("{:?} {size:?}", self.version)
    }

    pub(super) fn compile(&self, source: &str, target: Target, options: &[String]) -> Result<Compiled> {
        let text = |text: &str| CString::new(text).map_err(|_| error!(Argument, "CUDA source cannot hold a NUL"));
        let (source, options) = (text(source)?, options.iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?);
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        let mut program = ptr::null_mut();
        call!(self, nvrtcCreateProgram(
            &mut program => *mut Program,
            source.as_ptr() => *const c_char,
            c"lockstride.cu".as_ptr() => *const c_char,
            0 => c_int,
            ptr::null() => *const *const c_char,
            ptr::null() => *const *const c_char
        ))?;
        let compiled = self.build(program, target, &options);
        call!(self, nvrtcDestroyProgram(&mut program => *mut Program))?;
        compiled
    }

    fn build(&self, program: Program, target: Target, options: &[*const c_char]) -> Result<Compiled> {
        let (count, options) = (options.len() as c_int, options.as_ptr());
        let status =
            call!(self, nvrtcCompileProgram(program => Program, count => c_int, options => *const *const c_char));
        let log = output!(self, program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
        if let Err(why) = status {
            bail!(Driver, "{self}: {}:\n{log}", why.message());
        }
        let image = match target {
            Target::Cubin(_) => output!(self, program, nvrtcGetCUBINSize, nvrtcGetCUBIN),
            Target::Ptx(_) => output!(self, program, nvrtcGetPTXSize, nvrtcGetPTX),
        };
        Ok(Compiled { image, log })
    }
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {}.{} ({})", self.version.0, self.version.1, self.path.display())
    }
}
