//! Each member loads its own part of a file.

use std::path::Path;

use lockstride::{
    Device, ErrorKind, Result,
    distributed::{Sharded, ShardedSparse},
    io::{self, LoadOptions, SparseFormat},
};

use super::{banded, normal, on};
use crate::Outcome;

crate::tests![dense_files_load_in_slices, sparse_files_load_in_parts, bad_files_fail_in_all_members];

fn released(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("releases/0.1/files").join(name)
}

fn dense_files_load_in_slices(device: &Device) -> Outcome {
    let (folder, whole) = (tempfile::tempdir()?, normal(&[700, 3, 501], 1, device)?);
    let [npy, npz, safetensors, by_columns] =
        ["a.npy", "a.npz", "a.safetensors", "f.npy"].map(|name| folder.path().join(name));
    io::save_npy(&npy, &whole)?;
    io::save_npz(&npz, [("x", &whole)])?;
    io::save_safetensors(&safetensors, [("x", &whole)])?;
    let (mut bytes, flag) = (std::fs::read(&npy)?, b"False");
    let at = bytes.windows(flag.len()).position(|word| word == flag).unwrap();
    bytes[at..][..flag.len()].copy_from_slice(b"True ");
    std::fs::write(&by_columns, bytes)?;
    for (path, dim) in
        [&npy, &npz, &safetensors, &by_columns].into_iter().flat_map(|path| [(path, 0), (path, 1), (path, -1)])
    {
        let found = on(4, device, |group| Sharded::load(path, dim, &LoadOptions::new(), group)?.digest())?;
        assert_eq!(found, [io::load(path, device)?.into_dense()?.digest()?; 4], "{path:?} along {dim}");
    }
    Ok(())
}

fn sparse_files_load_in_parts(device: &Device) -> Outcome {
    let (folder, band) = (tempfile::tempdir()?, banded(200, 3, device)?);
    let mut paths =
        ["coo.npz", "csc.npz", "csr.npz", "pattern.mtx", "sparse.mtx.gz", "symmetric.mtx"].map(released).to_vec();
    for format in [SparseFormat::Csr, SparseFormat::Csc, SparseFormat::Coo] {
        paths.push(folder.path().join(format!("{format:?}.npz")));
        io::save_sparse_npz(&paths[paths.len() - 1], &band, format)?;
    }
    // The sum of these duplicates depends on their order.
    paths.push(folder.path().join("duplicates.mtx"));
    let lines = "2 1 1e16\n3 3 5\n2 1 1\n2 1 -1e16\n2 1 1\n1 3 2\n";
    std::fs::write(
        &paths[paths.len() - 1],
        format!("%%MatrixMarket matrix coordinate real symmetric\n3 3 6\n{lines}"),
    )?;
    for path in &paths {
        let found = on(3, device, |group| {
            ShardedSparse::load(path, 0, &LoadOptions::new(), group)?.to_whole()?.to_dense()?.digest()
        })?;
        assert_eq!(found, [io::load(path, device)?.into_sparse()?.to_dense()?.digest()?; 3], "{path:?}");
    }
    Ok(())
}

fn bad_files_fail_in_all_members(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (both, cut) = (folder.path().join("both.mtx"), folder.path().join("cut.npy"));
    std::fs::write(&both, "%%MatrixMarket matrix coordinate real symmetric\n9 9 3\n7 2 1\n3 1 1\n2 7 1\n")?;
    std::fs::write(&cut, std::fs::read(released("dense.npy"))?.split_last().unwrap().1)?;
    on(3, device, |group| {
        let dense = |path: &Path| Sharded::load(path, 0, &LoadOptions::new(), group).map(drop);
        let sparse = |path: &Path| ShardedSparse::load(path, 0, &LoadOptions::new(), group).map(drop);
        let absent_in_one = if group.rank() == 1 { folder.path().join("absent.npy") } else { released("dense.npy") };
        let outcomes: [(Result<()>, &str); 7] = [
            (sparse(&both), "are both listed"),
            (sparse(&released("dense.mtx")), "dense array"),
            (sparse(&released("dense.npy")), "no sparse tensor"),
            (dense(&released("csr.npz")), "ShardedSparse::load"),
            (dense(&released("dense.mtx")), "only a sparse Matrix Market file"),
            (dense(&cut), "ends early"),
            (dense(&absent_in_one), "absent.npy"),
        ];
        for (outcome, cause) in outcomes {
            let why = outcome.unwrap_err();
            assert!(why.to_string().contains(cause) && why.kind() != ErrorKind::Driver, "{why}");
        }
        Ok(())
    })?;
    Ok(())
}
