//! Tests of the Matrix Market format.

use lockstride::{
    DType, Device, ErrorKind as Kind, Result, Tensor, bf16, f16,
    io::{self, LoadOptions, Loaded, MtxOptions, Symmetry},
};

use super::{entries, gzip, load, load_as, sparse};
use crate::{Outcome, errors::refused};

crate::tests![
    as_people_save_it,
    symmetry,
    faults_name_their_line,
    dtype_conversion,
    gzipped,
    written_text,
    floats_keep_their_bits,
    refused_writes
];

fn mtx(rest: &str, device: &Device) -> Result<Loaded> {
    load("m.mtx", format!("%%MatrixMarket matrix {rest}"), device)
}

pub const CLEAN: &str =
    "%%MatrixMarket matrix coordinate real general\n% a comment\n2 3 3\n2 3 1.5e2\n1 1 -2\n2 3 .25\n";

fn as_people_save_it(device: &Device) -> Outcome {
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
        format!("\u{feff}{CLEAN}% é\n").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        CLEAN.replace("a comment", &"long ".repeat(100_000)).into(),
        [CLEAN.as_bytes(), b"% Latin-1: \xe9\n"].concat(),
    ];
    for form in forms {
        assert_eq!(entries(load("m.MTX", form, device))?, (vec![0, 1, 0, 2], vec![-2., 150.25]));
    }
    Ok(())
}

fn symmetry(device: &Device) -> Outcome {
    assert_eq!(
        entries(mtx("coordinate pattern symmetric\n2 2 2\n2 1\n2 2", device))?,
        (vec![0, 1, 1, 1, 0, 1], vec![1.; 3])
    );
    assert_eq!(
        entries(mtx("coordinate real skew-symmetric\n2 2 1\n2 1 5", device))?,
        (vec![0, 1, 1, 0], vec![-5., 5.])
    );
    assert_eq!(
        entries(mtx("coordinate real symmetric\n3 3 3\n2 1 5\n1 3 6\n2 1 2", device))?,
        (vec![0, 0, 1, 2, 1, 2, 0, 0], vec![7., 6., 7., 6.])
    );
    assert_eq!(entries(mtx("coordinate real skew-symmetric\n2 2 1\n2 2 5", device))?, (vec![1, 1], vec![5.]));
    assert_eq!(
        bytemuck::cast_slice::<f64, u64>(&mtx("array real skew-symmetric\n2 2\n0", device)?.into_dense()?.to_vec()?),
        [0; 4]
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

fn faults_name_their_line(device: &Device) -> Outcome {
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
        ("coordinate real symmetric\n3 3 3\n2 1 5\n1 3 6\n1 2 5", "line 5: entries 1 2 and 2 1 are both listed"),
        ("coordinate real symmetric\n3 3 3\n2 1 5\n1 3 6\n3 1 6", "line 5: entries 3 1 and 1 3 are both listed"),
        (&format!("array real general\n1 1\n{}1", " ".repeat(200_000)), "line 3: the line is longer"),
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
    refused(load(DType::I64, CLEAN), Kind::DType, "load", "line 6: i64 cannot hold \".25\"");
    for (text, value) in [("9007199254740993.0", 9007199254740993), ("-1200e-2", -12), ("+.5D1", 5), ("-0.0e999", 0)] {
        assert_eq!(load(DType::I64, &CLEAN.replace("-2", text).replace(".25", "0"))?.to_vec::<i64>()?[0], value);
    }
    for text in ["1e-400", "1.00000000000000000001", "nan", "1e50"] {
        refused(load(DType::I64, &CLEAN.replace(".25", text)), Kind::DType, "load", text);
    }
    refused(load(DType::I32, &CLEAN.replace(".25", "2147483648")), Kind::DType, "load", "2147483648");
    assert_eq!(
        load(DType::I64, &CLEAN.replace("-2", "9007199254740993").replace(".25", "0"))?.to_vec::<i64>()?,
        [9007199254740993, 150]
    );
    assert_eq!(load(DType::F64, &CLEAN.replace("-2", "-1e310"))?.to_vec::<f64>()?, [f64::NEG_INFINITY, 150.25]);
    let lowest = mtx("array integer skew-symmetric\n2 2\n-9223372036854775808", device);
    refused(lowest, Kind::DType, "load", "line 3: i64 cannot hold 9223372036854775808");
    Ok(())
}

fn gzipped(device: &Device) -> Outcome {
    let (whole, (start, end)) = (gzip(CLEAN), CLEAN.split_at(70));
    for form in [whole.clone(), [gzip(start), gzip(end)].concat(), CLEAN.into()] {
        assert_eq!(entries(load("m.Mtx.GZ", form, device))?, (vec![0, 1, 0, 2], vec![-2., 150.25]));
    }
    let mut wrong_checksum = whole.clone();
    wrong_checksum[whole.len() - 8] ^= 1;
    for damaged in [&wrong_checksum, &whole[..whole.len() - 1]] {
        refused(load("m.mtx.gz", damaged, device), Kind::Format, "load", "damaged or cut short");
    }
    refused(
        load("m.mtx.gz", gzip(&CLEAN.replace("2 3 3", "2 3 99999999999")), device),
        Kind::Format,
        "load",
        "line 3: the sizes promise",
    );
    refused(load("m.tar.gz", whole, device), Kind::Unsupported, "load", ".mtx.gz");
    Ok(())
}

fn written_text(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("m.mtx");
    let text = |saved: Result<()>| {
        saved.unwrap();
        std::fs::read_to_string(&path).unwrap().strip_prefix("%%MatrixMarket matrix ").unwrap().replace('\n', ";")
    };
    let [symmetric, skew] = [Symmetry::Symmetric, Symmetry::SkewSymmetric].map(|kind| MtxOptions::new().symmetry(kind));

    let strided = Tensor::arange(6, DType::U8, device)?.view([2, 3])?.transpose(0, 1)?;
    assert_eq!(text(io::save_mtx(&path, &strided)), "array integer general;3 2;0;1;2;3;4;5;");
    let square = |values: [f32; 4]| Tensor::from_slice(&values, [2, 2], device);
    assert_eq!(
        text(symmetric.save(&path, &square([1., f32::NAN, f32::NAN, 0.5])?)),
        "array real symmetric;2 2;1.0;nan;0.5;"
    );
    assert_eq!(text(skew.save(&path, &square([0., 2., -2., 0.])?)), "array real skew-symmetric;2 2;-2.0;");
    assert_eq!(text(io::save_mtx(&path, &strided.narrow(0, 0, 0)?)), "array integer general;0 2;");

    let matrix = sparse(&[0, 1, 1, 1, 0, 1], &[4, 4, 7], &[2, 2], device)?;
    assert_eq!(text(io::save_sparse_mtx(&path, &matrix)), "coordinate integer general;2 2 3;1 2 4;2 1 4;2 2 7;");
    assert_eq!(text(symmetric.save_sparse(&path, &matrix)), "coordinate integer symmetric;2 2 2;2 1 4;2 2 7;");
    let matrix = sparse(&[0, 1, 1, 1, 0, 1], &[4., -4., 0.], &[2, 2], device)?.transpose(0, 1)?;
    assert_eq!(text(skew.save_sparse(&path, &matrix)), "coordinate real skew-symmetric;2 2 1;2 1 4.0;");
    assert_eq!(
        text(symmetric.pattern(true).save_sparse(&path, &matrix)),
        "coordinate pattern symmetric;2 2 2;2 1;2 2;"
    );
    Ok(())
}

fn floats_keep_their_bits(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("m.mtx.gz");
    macro_rules! check {
        ($type:ty, $values:expr) => {
            let special = [
                <$type>::NAN,
                -<$type>::NAN,
                <$type>::INFINITY,
                <$type>::MAX,
                -<$type>::from_bits(0),
                <$type>::from_bits(1),
            ];
            let values: Vec<_> = $values.into_iter().filter(|value: &$type| !value.is_nan()).chain(special).collect();
            let column = Tensor::from_slice(&values, [values.len(), 1], device)?;
            io::save_mtx(&path, &column)?;
            let back = LoadOptions::new().dtype(column.dtype()).load(&path, device)?.into_dense()?.to_vec::<$type>()?;
            assert!(
                back.iter().map(|value| value.to_bits()).eq(values.iter().map(|value| value.to_bits())),
                "{}",
                column.dtype()
            );
        };
    }
    check!(f16, (0..=u16::MAX).map(f16::from_bits));
    check!(bf16, (0..=u16::MAX).map(bf16::from_bits));
    // The shortest digits of the last one give another f32 when they are read as f64 first.
    check!(f32, (0..u32::MAX).step_by(1_000_003).map(f32::from_bits).chain([7.038531e-26]));
    check!(f64, (0..4000).map(|at: u64| f64::from_bits(at.wrapping_mul(0x9e37_79b9_7f4a_7c15))));
    assert!(std::fs::read(&path)?.starts_with(&[0x1f, 0x8b]));
    Ok(())
}

fn refused_writes(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("m.mtx");
    let [symmetric, skew] = [Symmetry::Symmetric, Symmetry::SkewSymmetric].map(|kind| MtxOptions::new().symmetry(kind));
    let x = Tensor::from_slice(&[1, 2, 3, 4], [2, 2], device)?;
    refused(symmetric.save(&path, &x), Kind::Argument, "save_mtx", "entry [1, 0] is 3, and [0, 1] is 2");
    refused(skew.save(&path, &x), Kind::Argument, "save_mtx", "entry [0, 0] on its diagonal is 1");
    refused(symmetric.save(&path, &x.view([1, 4])?), Kind::Shape, "save_mtx", "square");
    refused(io::save_mtx(&path, &x.view(4)?), Kind::Shape, "save_mtx", "[4]");
    refused(MtxOptions::new().pattern(true).save(&path, &x), Kind::Argument, "save_mtx", "sparse");
    let upper = sparse(&[0, 1], &[2.5], &[2, 2], device)?;
    refused(
        symmetric.save_sparse(&path, &upper),
        Kind::Argument,
        "save_sparse_mtx",
        "[0, 1] is 2.5, and [1, 0] is absent",
    );
    refused(skew.pattern(true).save_sparse(&path, &upper), Kind::Argument, "save_sparse_mtx", "no signs");
    assert_eq!(folder.path().read_dir()?.count(), 0);
    Ok(())
}
