//! What every target checks: a file is refused, or what it held survives being saved and loaded again.

use std::sync::LazyLock;

use lockstride::{
    Backend, DType, Device, Digest, Result,
    io::{self, LoadOptions, Loaded, SparseFormat},
};
use tempfile::TempDir;

/// A tensor may have a huge shape and no elements, and a small file may unpack to many.
const MEMORY: usize = 16 << 20;

/// Stands in for libFuzzer's, so that the whole workspace builds without a C++ compiler.
pub fn main() -> std::result::Result<(), &'static str> {
    Err("this target was built without libFuzzer; use fuzz/run")
}

pub fn check(name: &str, bytes: &[u8]) {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let (path, device) = (FOLDER.path().join(name), Device::new(Backend::Cpu).unwrap());
    device.set_memory_limit(Some(MEMORY));
    std::fs::write(&path, bytes).unwrap();

    let _ = LoadOptions::new().dtype(DType::ALL[bytes.len() % DType::ALL.len()]).load_all(&path, &device);
    let _ = LoadOptions::new().dtype(DType::ALL[bytes.len() % DType::ALL.len()]).load(&path, &device);
    let Ok(loaded) = io::load(&path, &device) else { return };
    let again = FOLDER.path().join(if let Loaded::Dense(_) = loaded { "again.safetensors" } else { "again.npz" });
    let saved = match &loaded {
        Loaded::Dense(tensor) => io::save_safetensors(&again, [("x", tensor)]),
        Loaded::Sparse(tensor) => io::save_sparse_npz(&again, tensor, SparseFormat::Coo),
        _ => return,
    };
    if let (Ok(()), Ok(before)) = (saved, digests(loaded)) {
        assert_eq!(io::load(&again, &device).and_then(digests).unwrap(), before);
    }
}

fn digests(loaded: Loaded) -> Result<Vec<Digest>> {
    match loaded {
        Loaded::Sparse(tensor) => [tensor.indices()?, tensor.values()?].iter().map(|part| part.digest()).collect(),
        dense => Ok(vec![dense.into_dense()?.digest()?]),
    }
}
