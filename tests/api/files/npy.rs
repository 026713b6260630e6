//! Tests of NumPy's `.npy` format.

use lockstride::{
    DType, Device, ErrorKind as Kind, Tensor,
    io::{self, LoadOptions},
};

use super::{array, load, load_as, npy};
use crate::{Outcome, errors::refused};

crate::tests![round_trip, orders, other_integers_widen, faults];

fn round_trip(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.npy");
    let x = Tensor::arange(6, DType::F32, device)?;
    for view in [x.view([2, 3])?.transpose(0, 1)?, x.alias(), x.select(0, 4)?, x.narrow(0, 0, 0)?] {
        io::save_npy(&path, &view)?;
        let back = io::load(&path, device)?.into_dense()?;
        assert_eq!((back.shape(), back.to_vec::<f32>()?), (view.shape(), view.to_vec()?));
        assert_eq!((path.metadata()?.len() as usize - 4 * view.numel()) % 64, 0);
    }
    for dtype in [DType::Bool, DType::U8, DType::F16, DType::I64] {
        io::save_npy(&path, &x.narrow(0, 0, 2)?.to_dtype(dtype)?)?;
        let back = io::load(&path, device)?.into_dense()?;
        assert_eq!((back.dtype(), back.to_dtype(DType::F32)?.to_vec::<f32>()?), (dtype, vec![0., 1.]));
    }
    refused(io::save_npy(&path, &x.to_dtype(DType::BF16)?), Kind::Unsupported, "save_npy", "bf16");
    refused(io::save_npy(folder.path().join("absent/x.npy"), &x), Kind::Io, "save_npy", "absent");
    assert_eq!(folder.path().read_dir()?.count(), 1);
    Ok(())
}

fn orders(device: &Device) -> Outcome {
    let data: Vec<_> = (0..6).flat_map(i32::to_be_bytes).collect();
    let x = load("x.npy", npy("{'shape': (2L, 3L), 'descr': '>i4', 'fortran_order': True}", &data), device)?
        .into_dense()?;
    assert_eq!((x.strides(), x.to_vec::<i32>()?), (&[1, 2][..], vec![0, 2, 4, 1, 3, 5]));
    Ok(())
}

fn faults(device: &Device) -> Outcome {
    let with = |descr, shape| {
        load("x.npy", npy(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"), &[0; 8]), device)
    };
    refused(with("'<f8'", "(2,)"), Kind::Format, "load", "ends early");
    refused(with("'<f8'", "(4294967296, 4294967296)"), Kind::Limit, "load", "4294967296");
    refused(with("'<f8'", "(x,)"), Kind::Format, "load", "'shape'");
    let bad_bool = npy("{'descr': '|b1', 'fortran_order': False, 'shape': (2,)}", &[1, 2]);
    refused(load("x.npy", bad_bool, device), Kind::Format, "load", "element 1 is the byte 2");
    refused(with("'<f4', 'descr': '<i4'", "(1,)"), Kind::Format, "load", "'descr'");
    let sound = super::array("<f4", "1,", &[0; 4]);
    let (header, data) = sound.split_at(sound.len() - 5);
    refused(load("x.npy", [header, b"\r", data].concat(), device), Kind::Format, "load", "copied as text");
    refused(with("'<c8'", "(1,)"), Kind::Unsupported, "load", "complex");
    refused(with("[('a', '<f8')]", "(1,)"), Kind::Unsupported, "load", "structured");
    refused(with("'|O'", "(1,)"), Kind::Unsupported, "load", "pickled");
    refused(with("'<f8'", "(1000000000000,)"), Kind::Format, "load", "takes 8000000000000 bytes");
    refused(
        load("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", device),
        Kind::Format,
        "load",
        "claims 4294967295 bytes",
    );
    refused(load("x.npy", b"\x93NUMPY\x01\x00\xff\xff", device), Kind::Format, "load", "inside its header");
    Ok(())
}

fn other_integers_widen(device: &Device) -> Outcome {
    for (descr, dtype, expected) in [
        ("|i1", DType::I32, -2),
        ("<i2", DType::I32, -2),
        (">i2", DType::I32, -257),
        ("<u2", DType::I32, 0xfffe),
        ("<u4", DType::I64, 0xffff_fffe),
        ("<u8", DType::I64, 0x7fff_ffff_ffff_fffe),
    ] {
        let x = load("x.npy", array(descr, "", &(i64::MAX - 1).to_le_bytes()), device)?.into_dense()?;
        assert_eq!((x.dtype(), x.to_dtype(DType::I64)?.item::<i64>()?), (dtype, expected));
    }
    let large = array("<u8", "1,", &[0xff; 8]);
    refused(load("x.npy", &large, device), Kind::DType, "load", "element 0: i64 cannot hold 18446744073709551615");
    let rounded = load_as(LoadOptions::new().dtype(DType::F64), "x.npy", large, device)?.into_dense()?;
    assert_eq!(rounded.item::<f64>()?, 2f64.powi(64));
    Ok(())
}
