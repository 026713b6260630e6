//! Tests of SciPy's sparse `.npz` files.

use lockstride::{
    DType, Device, ErrorKind as Kind, Result,
    io::{self, LoadOptions, Loaded, SparseFormat},
};
use zip::CompressionMethod::Deflated;

use super::{array, entries, load_as, sparse, zipped};
use crate::{Outcome, errors::refused};

crate::tests![formats, blocks_and_diagonals, faults, written_arrays];

/// Loads, as f64, a file of the values 1, 2, 3 and 4.
fn scipy(format: &str, shape: &[i32], indices: [(&str, &[i32]); 2], device: &Device) -> Result<Loaded> {
    with_data(format, shape, indices, ("4,", &[1, 2, 3, 4]), device)
}

fn with_data(
    format: &str,
    shape: &[i32],
    indices: [(&str, &[i32]); 2],
    data: (&str, &[u8]),
    device: &Device,
) -> Result<Loaded> {
    let list = |items: &[i32]| array("<i4", &format!("{},", items.len()), bytemuck::cast_slice(items));
    let mut members = vec![
        ("format.npy", array("|S3", "", format.as_bytes())),
        ("shape.npy", list(shape)),
        ("data.npy", array("|i1", data.0, data.1)),
    ];
    members.extend(indices.map(|(name, items)| (name, list(items))));
    load_as(LoadOptions::new().dtype(DType::F64), "m.npz", zipped(Deflated, &members), device)
}

fn formats(device: &Device) -> Outcome {
    let read = |format, shape, indices| entries(scipy(format, shape, indices, device));
    // Unsorted, with a duplicate and an empty line.
    let compressed = [("indptr.npy", &[0, 3, 3, 4][..]), ("indices.npy", &[1, 0, 1, 0])];
    assert_eq!(read("csr", &[3, 2], compressed)?, (vec![0, 0, 2, 0, 1, 0], vec![2., 4., 4.]));
    assert_eq!(read("csc", &[2, 3], compressed)?, (vec![0, 0, 1, 0, 2, 0], vec![2., 4., 4.]));
    let coordinates = [("row.npy", &[2, 0, 0, 2][..]), ("col.npy", &[1, 1, 0, 1])];
    assert_eq!(read("coo", &[3, 2], coordinates)?, (vec![0, 0, 2, 0, 1, 1], vec![3., 2., 5.]));
    let spare_room = [("indptr.npy", &[0, 2][..]), ("indices.npy", &[4, 1, 99, 99])];
    assert_eq!(read("csr", &[1, 5], spare_room)?, (vec![0, 0, 1, 4], vec![2., 1.]));
    assert_eq!(read("csr", &[5], spare_room)?, (vec![1, 4], vec![2., 1.]));
    Ok(())
}

fn blocks_and_diagonals(device: &Device) -> Outcome {
    let bsr = |shape, pointers: &[i32], indices: &[i32]| {
        let blocks = ("3, 1, 2", &[1, 2, 3, 0, 5, 6][..]);
        with_data("bsr", shape, [("indptr.npy", pointers), ("indices.npy", indices)], blocks, device)
    };
    assert_eq!(
        entries(bsr(&[3, 4], &[0, 2, 2, 3], &[1, 0, 1]))?,
        (vec![0, 0, 0, 0, 2, 2, 0, 1, 2, 3, 2, 3], vec![3., 0., 1., 2., 5., 6.])
    );
    assert_eq!(entries(bsr(&[1, 2], &[0, 0], &[9; 3]))?, (vec![], vec![]));
    refused(bsr(&[3, 5], &[0, 2, 2, 3], &[1, 0, 1]), Kind::Format, "load", "do not tile");
    refused(bsr(&[3, 4], &[0, 2, 2, 3], &[1, 0, 2]), Kind::Format, "load", "index 2");

    // The 9s lie outside the matrix.
    let dia = |offsets: &[i32]| {
        let data = ("2, 4", &[1, 0, 9, 9, 9, 9, 3, 9][..]);
        with_data("dia", &[3, 3], [("offsets.npy", offsets), ("other.npy", &[])], data, device)
    };
    assert_eq!(entries(dia(&[-1, 2]))?, (vec![0, 1, 2, 0], vec![3., 1.]));
    assert_eq!(entries(dia(&[i32::MIN, i32::MAX]))?, (vec![], vec![]));
    refused(dia(&[0]), Kind::Format, "load", "1 offsets");
    Ok(())
}

fn faults(device: &Device) -> Outcome {
    let with = |format, shape: &[i32], pointers: &[i32], indices: &[i32]| {
        scipy(format, shape, [("indptr.npy", pointers), ("indices.npy", indices)], device)
    };
    for pointers in [&[][..], &[0, 4], &[1, 2, 4], &[0, 5, 4], &[0, 2, 5], &[0, -1, 4], &[0, 0, -1]] {
        refused(with("csr", &[2, 2], pointers, &[0; 4]), Kind::Format, "load", "m.npz");
    }
    refused(with("csr", &[i32::MAX, 2], &[0, 4], &[0; 4]), Kind::Format, "load", "m.npz");
    refused(with("csr", &[1, 2], &[0, 4], &[0, 1, 7, 0]), Kind::Format, "load", "7");
    refused(with("csr", &[1, 2], &[0, 3], &[0; 3]), Kind::Format, "load", "3 indices for 4 values");
    refused(with("csr", &[1, -2], &[0, 4], &[0; 4]), Kind::Format, "load", "negative size");
    refused(with("csc", &[1, 1, 1], &[0, 4], &[0; 4]), Kind::Format, "load", "shape [1, 1, 1]");
    refused(with("coo", &[1, 2], &[], &[]), Kind::Format, "load", "needs an array \"row\"");
    refused(with("lil", &[1, 2], &[], &[]), Kind::Unsupported, "load", "format is unsupported");
    Ok(())
}

fn written_arrays(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("m.npz");
    let member = |name| LoadOptions::new().key(name).load(&path, device)?.into_dense();
    // [[0, 6], [0, 0], [5, 7]]
    let matrix = sparse(&[0, 1, 1, 2, 0, 2], &[5., 6., 7.], &[2, 3], device)?.transpose(0, 1)?;
    for (format, indices, values) in [
        (SparseFormat::Csr, [("indptr", &[0, 1, 1, 3][..]), ("indices", &[1, 0, 1])], [6., 5., 7.]),
        (SparseFormat::Csc, [("indptr", &[0, 1, 3]), ("indices", &[2, 0, 2])], [5., 6., 7.]),
        (SparseFormat::Coo, [("row", &[0, 2, 2]), ("col", &[1, 0, 1])], [6., 5., 7.]),
    ] {
        io::save_sparse_npz(&path, &matrix, format)?;
        for (name, expected) in indices {
            assert_eq!(member(name)?.to_vec::<i32>()?, expected);
        }
        assert_eq!((member("data")?.to_vec::<f64>()?, member("shape")?.to_vec::<i64>()?), (values.into(), vec![3, 2]));
        assert_eq!(entries(io::load(&path, device))?, (vec![0, 2, 2, 1, 0, 1], vec![6., 5., 7.]));
    }
    refused(io::load_all(&path, device), Kind::Argument, "load_all", "sparse");

    let vast = sparse(&[0, 1, 1 << 40, 2, 3, 4], &[1., 2.], &[2, 1 << 41, 5], device)?;
    io::save_sparse_npz(&path, &vast, SparseFormat::Coo)?;
    assert_eq!(entries(io::load(&path, device))?, (vec![0, 1, 1 << 40, 2, 3, 4], vec![1., 2.]));
    refused(io::save_sparse_npz(&path, &vast, SparseFormat::Csr), Kind::Shape, "save_sparse_npz", "csr");

    io::save_sparse_npz(&path, &sparse::<f64>(&[], &[], &[2, 0], device)?, SparseFormat::Csr)?;
    let empty = io::load(&path, device)?.into_sparse()?;
    assert_eq!((empty.shape(), empty.nnz()), (&[2, 0][..], 0));
    Ok(())
}
