//! Tests of reading and writing files.

pub mod archives;
pub mod memory;
pub mod mtx;
pub mod npy;
pub mod robustness;
pub mod scipy;

use std::io::{Cursor, Write};

use lockstride::{
    Device, Element, Result, SparseTensor, Tensor,
    io::{self, LoadOptions, Loaded, SparseFormat},
};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::Outcome;

crate::tests![every_format_on_this_device, what_each_release_saved_opens_whole];

/// Each line of a release's `files.txt` has a file, its kind or the name of an array in it, and the digest of that.
fn what_each_release_saved_opens_whole(device: &Device) -> Outcome {
    let mut opened = 0;
    for release in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/releases"))? {
        let Some(release) = Some(release?.path()).filter(|path| path.is_dir()) else { continue };
        for line in std::fs::read_to_string(release.join("files.txt"))?.lines() {
            let [file, part, digest] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let path = release.join("files").join(file);
            let tensor = match part {
                "dense" => io::load(path, device)?.into_dense()?,
                "sparse" => io::load(path, device)?.into_sparse()?.to_dense()?,
                key => LoadOptions::new().key(key).load(path, device)?.into_dense()?,
            };
            assert_eq!(tensor.digest()?.to_string(), digest, "{line}");
            opened += 1;
        }
    }
    assert!(opened >= 25);
    Ok(())
}

fn every_format_on_this_device(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], device)?.transpose(0, 1)?;
    io::save_npy(path("x.npy"), &x)?;
    io::save_npz(path("x.npz"), [("x", &x)])?;
    io::save_safetensors(path("x.safetensors"), [("x", &x)])?;
    io::save_mtx(path("x.mtx"), &x)?;
    for name in ["x.npy", "x.npz", "x.safetensors", "x.mtx"] {
        let back = LoadOptions::new().dtype(x.dtype()).load(path(name), device)?.into_dense()?;
        assert_eq!((back.device(), back.to_vec::<f32>()?), (device, vec![1., 4., 2., 5., 3., 6.]));
    }
    for name in ["x.npz", "x.safetensors"] {
        let all = LoadOptions::new().load_all_bytes(name, &std::fs::read(path(name))?, device)?;
        assert_eq!((all.len(), &all[0].0[..], all[0].1.digest()?), (1, "x", x.digest()?));
    }
    let matrix = sparse(&[0, 1, 2, 0], &[5., 6.], &[2, 3], device)?;
    io::save_sparse_npz(path("m.npz"), &matrix, SparseFormat::Csc)?;
    io::save_sparse_mtx(path("m.mtx"), &matrix)?;
    for name in ["m.npz", "m.mtx"] {
        assert_eq!(entries(io::load(path(name), device))?, (vec![0, 1, 2, 0], vec![5., 6.]));
    }
    Ok(())
}

fn load_as(options: LoadOptions, name: &str, content: impl AsRef<[u8]>, device: &Device) -> Result<Loaded> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), &content).unwrap();
    // Every file that these tests read must also load from its bytes, with the same outcome.
    let [from_bytes, from_file] =
        [options.load_bytes(name, content.as_ref(), device), options.load(folder.path().join(name), device)];
    let outcome = |loaded: &Result<Loaded>| match loaded {
        Ok(Loaded::Dense(tensor)) => Ok((tensor.shape().to_vec(), tensor.digest().unwrap())),
        Ok(Loaded::Sparse(tensor)) => Ok((tensor.shape().to_vec(), tensor.values().unwrap().digest().unwrap())),
        other => Err(other.as_ref().unwrap_err().kind()),
    };
    assert_eq!(outcome(&from_bytes), outcome(&from_file), "{name}");
    from_file
}

fn load(name: &str, content: impl AsRef<[u8]>, device: &Device) -> Result<Loaded> {
    load_as(LoadOptions::new(), name, content, device)
}

fn entries(loaded: Result<Loaded>) -> Result<(Vec<i64>, Vec<f64>)> {
    let sparse = loaded?.into_sparse()?;
    Ok((sparse.indices()?.to_vec()?, sparse.values()?.to_vec()?))
}

fn npy(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16 + 1).to_le_bytes()[..], header.as_bytes(), b"\n", data].concat()
}

fn array(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy(&format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}"), data)
}

fn sparse<T: Element>(indices: &[i64], values: &[T], shape: &[usize], device: &Device) -> Result<SparseTensor> {
    let indices = Tensor::from_slice(indices, [shape.len(), values.len()], device)?;
    SparseTensor::from_coo(&indices, &Tensor::from_slice(values, values.len(), device)?, shape)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn zipped(method: CompressionMethod, members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        zip.start_file(name, SimpleFileOptions::DEFAULT.compression_method(method)).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}
