//! Reading and writing files.

use lockstride::{
    DType, Device, ErrorKind as Kind, Result, Tensor,
    io::{self, LoadOptions, Loaded},
};

use crate::{Outcome, errors::refused};

crate::tests![
    mtx_as_people_save_it,
    mtx_symmetry,
    mtx_faults_name_their_line,
    dtype_conversion,
    npy_round_trip,
    npy_orders,
    npy_faults,
    damaged_files_never_panic,
];

fn load_as(options: LoadOptions, name: &str, content: impl AsRef<[u8]>, device: &Device) -> Result<Loaded> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    options.load(folder.path().join(name), device)
}

fn load(name: &str, content: impl AsRef<[u8]>, device: &Device) -> Result<Loaded> {
    load_as(LoadOptions::new(), name, content, device)
}

fn mtx(rest: &str, device: &Device) -> Result<Loaded> {
    load("m.mtx", format!("%%MatrixMarket matrix {rest}"), device)
}

fn entries(loaded: Result<Loaded>) -> Result<(Vec<i64>, Vec<f64>)> {
    let sparse = loaded?.into_sparse()?;
    Ok((sparse.indices()?.to_vec()?, sparse.values()?.to_vec()?))
}

const CLEAN: &str = "%%MatrixMarket matrix coordinate real general\n% a comment\n2 3 3\n2 3 1.5e2\n1 1 -2\n2 3 .25\n";

fn mtx_as_people_save_it(device: &Device) -> Outcome {
    let forms = [
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', " \n\n  ").into(),
        CLEAN.replace(' ', "\t").into(),
        CLEAN.to_uppercase().into(),
        CLEAN.replace("e2", "D+02").into(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}").into(),
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [CLEAN.as_bytes(), b"% Latin-1: \xe9\n"].concat(),
    ];
    for form in forms {
        assert_eq!(entries(load("m.MTX", form, device))?, (vec![0, 1, 0, 2], vec![-2., 150.25]));
    }
    Ok(())
}

fn mtx_symmetry(device: &Device) -> Outcome {
    assert_eq!(
        entries(mtx("coordinate pattern symmetric\n2 2 2\n2 1\n2 2", device))?,
        (vec![0, 1, 1, 1, 0, 1], vec![1.; 3])
    );
    assert_eq!(
        entries(mtx("coordinate real skew-symmetric\n2 2 1\n2 1 5", device))?,
        (vec![0, 1, 1, 0], vec![-5., 5.])
    );
    let dense = |text| mtx(text, device)?.into_dense()?.to_vec::<i64>();
    assert_eq!(
        dense("array integer general\n2 3\n1\n2\n3\n4\n5\n9007199254740993")?,
        [1, 3, 5, 2, 4, 9007199254740993]
    );
    assert_eq!(dense("array integer symmetric\n2 2\n1\n2\n3")?, [1, 2, 2, 3]);
    assert_eq!(dense("array integer skew-symmetric\n3 3\n1\n2\n3")?, [0, -1, -2, 1, 0, -3, 2, 3, 0]);
    assert!(dense("array integer general\n0 9000000000000000000")?.is_empty());
    Ok(())
}

fn mtx_faults_name_their_line(device: &Device) -> Outcome {
    for (text, mentions) in [
        ("coordinate real", "m.mtx: line 1: expected `%%MatrixMarket"),
        ("coordinate real general\n\n2 2 1\n3 1 1", "line 4: row \"3\" is not a whole number from 1 to 2"),
        ("coordinate real general\r\n2 2 1\r\n1 0 1", "line 3: column \"0\""),
        ("coordinate real general\n2 2 1\n1 1 1,5", "line 3: \"1,5\" is not a real number"),
        ("coordinate real general\n2 2 1\n1 1 1 000", "line 3: expected `row column value`"),
        ("coordinate integer general\n2 2 1\n1 1 1.5", "line 3: \"1.5\" is not a whole number"),
        ("coordinate real general\n2 2 2\n1 1 1\n", "ends after 1 of the 2 entries"),
        ("coordinate real general\n2 2 1\n1 1 1\n2 2 1", "line 4: \"2 2 1\" follows the 1 entries"),
        ("coordinate real general\n2 2 99999999999\n", "line 2: the sizes promise 99999999999 entries"),
        ("array real general\n4000000000 4000000000\n", "line 2: the sizes promise"),
        ("coordinate real symmetric\n2 3 0", "must be square"),
    ] {
        refused(mtx(text, device), Kind::Format, "load", mentions);
    }
    refused(mtx("coordinate complex general\n1 1 0", device), Kind::Unsupported, "load", "complex");
    refused(load("m.txt", CLEAN, device), Kind::Unsupported, "load", ".mtx");
    refused(io::load("absent.mtx", device), Kind::Io, "load", "absent.mtx");
    Ok(())
}

fn dtype_conversion(device: &Device) -> Outcome {
    let load =
        |dtype, text: &str| load_as(LoadOptions::new().dtype(dtype), "m.mtx", text, device)?.into_sparse()?.values();
    assert_eq!(load(DType::F32, CLEAN)?.to_vec::<f32>()?, [-2., 150.25]);
    assert_eq!(load(DType::I32, &CLEAN.replace(".25", "4"))?.to_vec::<i32>()?, [-2, 154]);
    refused(load(DType::I64, CLEAN), Kind::DType, "load", "value 2: i64 cannot hold 0.25");
    refused(load(DType::I32, &CLEAN.replace(".25", "2147483648")), Kind::DType, "load", "2147483648");
    Ok(())
}

fn npy(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn npy_round_trip(device: &Device) -> Outcome {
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

fn npy_orders(device: &Device) -> Outcome {
    let data: Vec<_> = (0..6).flat_map(i32::to_be_bytes).collect();
    let x = load("x.npy", npy("{'shape': (2L, 3L), 'descr': '>i4', 'fortran_order': True}", &data), device)?
        .into_dense()?;
    assert_eq!((x.strides(), x.to_vec::<i32>()?), (&[1, 2][..], vec![0, 2, 4, 1, 3, 5]));
    Ok(())
}

fn npy_faults(device: &Device) -> Outcome {
    let with = |descr, shape| {
        load("x.npy", npy(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"), &[0; 8]), device)
    };
    refused(with("'<f8'", "(2,)"), Kind::Format, "load", "ends early");
    refused(with("'<f8'", "(4294967296, 4294967296)"), Kind::Limit, "load", "4294967296");
    refused(with("'<f8'", "(x,)"), Kind::Format, "load", "'shape'");
    let bad_bool = npy("{'descr': '|b1', 'fortran_order': False, 'shape': (2,)}", &[1, 2]);
    refused(load("x.npy", bad_bool, device), Kind::Format, "load", "element 1 is the byte 2");
    refused(with("'<c8'", "(1,)"), Kind::Unsupported, "load", "complex");
    refused(with("[('a', '<f8')]", "(1,)"), Kind::Unsupported, "load", "structured");
    refused(load("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", device), Kind::Format, "load", "inside its header");
    Ok(())
}

fn damaged_files_never_panic(device: &Device) -> Outcome {
    let array = npy("{'descr': '<i4', 'fortran_order': False, 'shape': (2, 1), }", &[0; 8]);
    let symmetric = b"%%MatrixMarket matrix array integer skew-symmetric\n2 2\n1\n";
    let (mut read, mut rejected) = (0, 0);
    for (name, file) in [("m.mtx", CLEAN.as_bytes()), ("m.mtx", symmetric), ("x.npy", &array)] {
        for at in 0..file.len() {
            let changed = [b'0', b'9', b'-', b'\n', 0xff].map(|byte| [&file[..at], &[byte], &file[at + 1..]].concat());
            for damaged in changed.iter().map(Vec::as_slice).chain([&file[..at]]) {
                *(if load(name, damaged, device).is_ok() { &mut read } else { &mut rejected }) += 1;
            }
        }
    }
    assert!(read > 0 && rejected > read);
    Ok(())
}
