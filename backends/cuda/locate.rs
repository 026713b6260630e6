//! Finds an NVRTC that suits a GPU and its driver.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::nvrtc::{Nvrtc, Target};
use crate::{
    backends::search_path,
    base::error::{Result, bail, error},
};

const SETTING: &str = "LOCKSTRIDE_NVRTC";

/// The names of NVRTC's library, and the folders where a toolkit, a conda environment or pip's `nvidia/*` package keeps it.
fn places(is_windows: bool) -> ([&'static str; 2], &'static [&'static str]) {
    match is_windows {
        true => (["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"], &["bin", "bin/x64", "bin/x86_64", "Library/bin"]),
        false => (["libnvrtc.so.13", "libnvrtc.so.12"], &["lib64", "lib"]),
    }
}

/// Opens the first NVRTC that suits the driver's major CUDA version `driver` and the compute capability `gpu`.
pub(super) fn find(driver: u32, gpu: u32) -> Result<(Nvrtc, Target)> {
    let setting = env::var_os(SETTING).filter(|value| !value.is_empty());
    let mut refused = String::new();
    for path in candidates(cfg!(windows), &|name| env::var_os(name).filter(|value| !value.is_empty())) {
        match Nvrtc::open(&path).and_then(|nvrtc| suit(nvrtc, driver, gpu)) {
            Ok(found) => return Ok(found),
            Err(why) => refused += &format!("\n  {}: {}", path.display(), why.message()),
        }
    }
    if let Some(setting) = setting {
        bail!(
            Unavailable,
            "{SETTING}={} is not a usable NVRTC library, or a folder with one{refused}",
            setting.display()
        );
    }
    bail!(
        Unavailable,
        "CUDA needs NVIDIA's compiler library NVRTC, version 12 or 13. Install the CUDA toolkit, or run \
         `pip install nvidia-cuda-nvrtc-cu12`, or set {SETTING} to the library or its folder. Tried:{refused}"
    )
}

fn suit(nvrtc: Nvrtc, driver: u32, gpu: u32) -> Result<(Nvrtc, Target)> {
    let (major, minor) = nvrtc.version;
    if !(12..=driver).contains(&major) {
        bail!(
            Unavailable,
            "version {major}.{minor} does not suit a CUDA {driver} driver, which takes 12 up to its own"
        );
    }
    let target = Target::choose(&nvrtc.architectures, gpu);
    Ok((nvrtc, target.ok_or_else(|| error!(Unavailable, "version {major}.{minor} cannot compile for sm_{gpu}"))?))
}

/// The libraries to try, in order. If the setting is given, nothing else is tried.
pub(super) fn candidates(is_windows: bool, variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let (names, library_folders) = places(is_windows);
    let folder = |name| variable(name).map(PathBuf::from);
    let inside = |folder: PathBuf| names.into_iter().map(move |name| folder.join(name)).filter(|file| file.is_file());
    if let Some(setting) = folder(SETTING) {
        let setting = std::path::absolute(&setting).unwrap_or(setting);
        return if setting.is_dir() { inside(setting).collect() } else { vec![setting] };
    }

    let mut roots: Vec<_> =
        ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"].into_iter().filter_map(folder).collect();
    roots.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    roots.extend(children(Path::new("/usr/local"), "cuda-"));

    // pip installs under the prefix of a Python, which is usually a folder on the path, or its parent.
    let paths = |name| variable(name).map(|list| env::split_paths(&list).collect::<Vec<_>>()).unwrap_or_default();
    let mut prefixes: Vec<_> =
        ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONUSERBASE"].into_iter().filter_map(folder).collect();
    prefixes.extend(paths("PATH").iter().flat_map(|bin| bin.ancestors().take(2).map(Path::to_owned)));
    prefixes.extend(folder("HOME").map(|home| home.join(".local")));
    prefixes.extend(folder("HOME").iter().flat_map(|home| children(&home.join(".pyenv/versions"), "")));
    let mut sites = paths("PYTHONPATH");
    for prefix in prefixes {
        for python in children(&prefix.join("lib"), "python3").into_iter().chain([prefix.join("Lib")]) {
            sites.extend([python.join("site-packages"), python.join("dist-packages")]);
        }
    }
    // On Windows `pip install --user` has a folder of its own, and another for the Python of Microsoft's store.
    let stores = folder("LOCALAPPDATA").map(|local| children(&local.join("Packages"), "PythonSoftwareFoundation."));
    let bases = stores.into_iter().flatten().map(|store| store.join("LocalCache/local-packages"));
    for base in
        folder("PYTHONUSERBASE").into_iter().chain(folder("APPDATA").map(|data| data.join("Python"))).chain(bases)
    {
        sites.extend(children(&base, "Python3").iter().map(|python| python.join("site-packages")));
    }
    roots.extend(sites.iter().flat_map(|site| ["nvidia/cu13", "nvidia/cuda_nvrtc"].map(|package| site.join(package))));

    // A relative entry would load code from wherever the program happens to be started.
    let folders = roots
        .iter()
        .filter(|root| root.is_absolute())
        .flat_map(|root| library_folders.iter().map(|lib| root.join(lib)));
    let mut found: Vec<PathBuf> = match is_windows {
        true => search_path::library_folders(variable("PATH")).into_iter().flat_map(inside).collect(),
        false => names.map(PathBuf::from).into(),
    };
    for file in folders.flat_map(inside) {
        if !found.contains(&file) {
            found.push(file);
        }
    }
    found
}

/// The entries of `folder` whose names start with `prefix`, last name first.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}
