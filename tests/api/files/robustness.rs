//! Tests of damaged files and failed writes.

use std::{fs, io::Write};

use lockstride::{
    DType, Device, ErrorKind as Kind, Tensor,
    io::{self, LoadOptions, SparseFormat},
};

use super::{array, entries, gzip, load, mtx::CLEAN, sparse, zipped};
use crate::{Outcome, errors::refused};

crate::tests![
    damaged_files_never_panic,
    other_spellings_of_matrix_market,
    an_unreadable_array_can_be_skipped,
    an_error_quotes_little,
    a_failed_write_leaves_the_old_file,
    replacing_is_like_writing
];

fn damaged_files_never_panic(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let x = Tensor::arange(2, DType::I32, device)?;
    io::save_npy(path("x.npy"), &x)?;
    io::save_npz(path("x.npz"), [("x", &x)])?;
    io::save_safetensors(path("x.safetensors"), [("x", &x)])?;
    io::save_sparse_npz(path("csr.npz"), &sparse(&[0, 1, 0, 2], &[-2., 150.25], &[2, 3], device)?, SparseFormat::Csr)?;
    fs::write(path("m.mtx"), CLEAN)?;
    fs::write(path("m.mtx.gz"), gzip(CLEAN))?;
    fs::write(path("skew.mtx"), "%%MatrixMarket matrix array integer skew-symmetric\n2 2\n1\n")?;

    let mut seed = 1u64;
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % limit
    };
    let mut damage = |file: &[u8]| {
        let mut forms = Vec::new();
        for at in 0..file.len() {
            let bytes = [b"09-\n\xff\0"[below(6)], file[at] ^ 1 << below(8), below(256) as u8];
            forms.extend(bytes.map(|byte| [&file[..at], &[byte], &file[at + 1..]].concat()));
            forms.push(file[..at].to_vec());
        }
        forms
    };
    for name in ["x.npy", "x.npz", "x.safetensors", "csr.npz", "m.mtx", "m.mtx.gz", "skew.mtx"] {
        let mut rejected = 0;
        for damaged in damage(&fs::read(path(name))?) {
            // Where there is a checksum, damage is either found or harmless.
            match (load(name, damaged, device), name) {
                (Err(_), _) => rejected += 1,
                (loaded, "csr.npz" | "m.mtx.gz") => assert_eq!(entries(loaded)?, (vec![0, 1, 0, 2], vec![-2., 150.25])),
                (loaded, "x.npz") => assert_eq!(loaded?.into_dense()?.to_vec::<i32>()?, [0, 1]),
                _ => {}
            }
        }
        assert!(rejected > 100, "{name}");
    }

    // Damage from before the archive was made gets past its checksums.
    let list = |items: &[u8]| array("|i1", &format!("{},", items.len()), items);
    let members = [
        ("format", array("<U3", "", b"c\0\0\0s\0\0\0c\0\0\0")),
        ("shape", list(&[2, 2])),
        ("indptr", list(&[0, 1, 2])),
        ("indices", list(&[1, 0])),
        ("data", list(&[5, 6])),
    ];
    let read = |members: &[_]| load("m.npz", zipped(zip::CompressionMethod::Stored, members), device);
    assert_eq!(read(&members)?.into_sparse()?.values()?.to_vec::<i32>()?, [6, 5]);
    for at in 0..members.len() {
        for damaged in damage(&members[at].1) {
            let mut members = members.clone();
            members[at].1 = damaged;
            let _ = read(&members);
        }
    }
    Ok(())
}

fn other_spellings_of_matrix_market(device: &Device) -> Outcome {
    let mut packed = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    packed.write_all(CLEAN.as_bytes())?;
    let (packed, clean) = (packed.finish()?, entries(load("m.mtx", CLEAN, device))?);
    for (name, content) in [("m.MM", CLEAN.as_bytes()), ("m.mm.gz", &gzip(CLEAN)), ("m.mtx.bz2", &packed)] {
        assert_eq!(entries(load(name, content, device))?, clean, "{name}");
    }
    refused(load("m.mtx.bz2", &packed[..packed.len() - 3], device), Kind::Format, "load", "cut short");

    // This is wider than the bands in which the reader keeps mirror images.
    let folder = tempfile::tempdir()?;
    let (path, x) = (folder.path().join("m.mtx"), Tensor::arange(300 * 300, DType::I64, device)?.view([300, 300])?);
    for (symmetry, matrix) in [(io::Symmetry::Symmetric, x.add(x.t()?)?), (io::Symmetry::SkewSymmetric, x.sub(x.t()?)?)]
    {
        io::MtxOptions::new().symmetry(symmetry).save(&path, &matrix)?;
        assert_eq!(io::load(&path, device)?.into_dense()?.digest()?, matrix.digest()?);
    }

    let integers =
        |words: &str| load("m.mtx", format!("%%MatrixMarket matrix array integer general\n3 1\n{words}"), device);
    assert_eq!(
        integers("1e+05\n7.0\n-9007199254740993.0")?.into_dense()?.to_vec::<i64>()?,
        [100_000, 7, -9_007_199_254_740_993]
    );
    for word in ["7.5", "1e19", "inf", "1e", "."] {
        refused(integers(&format!("1\n2\n{word}")), Kind::Format, "load", "line 5");
    }
    Ok(())
}

fn an_unreadable_array_can_be_skipped(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.npz");
    let members = [
        ("long.npy", array("<f16", "1,", &[0; 16])),
        ("x.npy", array("|u1", "1,", &[7])),
        ("notes.txt", "text".into()),
    ];
    fs::write(&path, zipped(zip::CompressionMethod::Stored, &members))?;
    for mentions in ["array \"long\": NumPy's long double", "skip_unreadable"] {
        refused(io::load_all(&path, device), Kind::Unsupported, "load_all", mentions);
    }
    let rest = LoadOptions::new().skip_unreadable(true).load_all(&path, device)?;
    assert_eq!((rest.len(), &rest[0].0[..], rest[0].1.item::<u8>()?), (1, "x", 7));

    // NumPy gives a dtype of one byte no byte order.
    for (dtype, descr) in [(DType::U8, "'|u1'"), (DType::Bool, "'|b1'"), (DType::I32, "'<i4'")] {
        io::save_npy(&path, &rest[0].1.to_dtype(dtype)?)?;
        assert!(String::from_utf8_lossy(&fs::read(&path)?).contains(descr));
    }
    Ok(())
}

fn an_error_quotes_little(device: &Device) -> Outcome {
    let long = "é".repeat(1 << 20);
    let overlapping = format!(r#"{{"{long}":{{"dtype":"U8","shape":[1],"data_offsets":[1,2]}}}}"#);
    for header in [format!(r#""{long}""#), format!(r#"{{"x":{{"dtype":"{long}"}}}}"#), overlapping] {
        let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        let error = load("x.safetensors", file, device).unwrap_err();
        assert!(error.kind() == Kind::Format && error.to_string().len() < 1000);
    }
    assert!(long.parse::<lockstride::Backend>().unwrap_err().to_string().len() < 10_000);
    Ok(())
}

fn a_failed_write_leaves_the_old_file(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (path, x) = (folder.path().join("x.npz"), Tensor::arange(100_000, DType::F32, device)?);
    io::save_npz(&path, [("old", &x)])?;
    let halfway = io::save_npz(&path, [("a", &x), ("b", &x.to_dtype(DType::BF16)?)]);
    refused(halfway, Kind::Unsupported, "save_npz", "x.npz: array \"b\": NumPy has no bf16");
    assert_eq!(LoadOptions::new().key("old").load(&path, device)?.into_dense()?.to_vec::<f32>()?, x.to_vec::<f32>()?);
    refused(io::save_npy(folder.path(), &x), Kind::Io, "save_npy", "");
    assert_eq!(folder.path().read_dir()?.count(), 1);
    let astray = io::save_npz(folder.path().join("absent/x.npz"), [("a", &x)]).unwrap_err();
    assert_eq!(astray.io_kind(), Some(std::io::ErrorKind::NotFound));
    #[cfg(target_os = "linux")]
    for full in [io::save_npz("/dev/full", [("a", &x)]), io::save_mtx("/dev/full", &x.view([100, -1])?)] {
        assert_eq!(full.unwrap_err().io_kind(), Some(std::io::ErrorKind::StorageFull));
    }
    Ok(())
}

#[cfg_attr(not(unix), allow(unused_variables))]
fn replacing_is_like_writing(device: &Device) -> Outcome {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{PermissionsExt, symlink};

        let folder = tempfile::tempdir()?;
        let (target, link) = (folder.path().join("target.npy"), folder.path().join("link.npy"));
        fs::write(&target, "old")?;
        fs::set_permissions(&target, fs::Permissions::from_mode(0o600))?;
        symlink("target.npy", &link)?;
        io::save_npy(&link, &Tensor::arange(2, DType::I32, device)?)?;
        assert_eq!(io::load(&target, device)?.into_dense()?.to_vec::<i32>()?, [0, 1]);
        assert_eq!((link.is_symlink(), target.metadata()?.permissions().mode() & 0o777), (true, 0o600));
        fs::remove_file(&target)?;
        io::save_npy(&link, &Tensor::arange(2, DType::I32, device)?)?;
        assert!(link.is_symlink() && target.is_file(), "a link to nothing");
    }
    Ok(())
}
