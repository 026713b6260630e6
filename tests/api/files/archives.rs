//! Tests of the formats that hold named arrays: `.npz` and `.safetensors`.

use std::process::Command;

use lockstride::{
    DType, Device, ErrorKind as Kind, Tensor,
    io::{self, LoadOptions},
};
use zip::CompressionMethod::{Deflated, Stored};

use super::{array, load, load_as, zipped};
use crate::{Outcome, errors::refused};

crate::tests![round_trips, keys, a_case_takes_a_key, refused_writes, npz_faults, safetensors_bytes, safetensors_faults];

fn round_trips(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (npz, safetensors) = (folder.path().join("x.NPZ"), folder.path().join("x.safetensors"));
    let mut tensors = Vec::new();
    for &dtype in DType::ALL {
        let x = Tensor::arange(6, DType::I32, device)?.to_dtype(dtype)?.view([2, 3])?;
        let one = x.select(0, 1)?.select(0, 1)?;
        let views = [x.transpose(0, 1)?, x.narrow(0, 0, 0)?, one.expand([2, 2])?, one];
        tensors.extend(views.into_iter().enumerate().map(|(at, view)| (format!("é \"{dtype}\"/{at}"), view)));
    }
    let describe = |tensors: &[(String, Tensor)]| -> Vec<_> {
        let values = |x: &Tensor| x.to_dtype(DType::F64).unwrap().to_vec::<f64>().unwrap();
        tensors.iter().map(|(name, x)| (name.clone(), x.dtype(), x.shape().to_vec(), values(x))).collect()
    };
    let as_stored = LoadOptions::new().widen_integers(false);
    io::save_safetensors(&safetensors, tensors.iter().map(|(name, x)| (name, x)))?;
    assert_eq!(describe(&as_stored.load_all(&safetensors, device)?), describe(&tensors));
    tensors.retain(|(_, x)| x.dtype() != DType::BF16);
    let expected = describe(&tensors);
    io::save_npz(&npz, tensors)?;
    assert_eq!(describe(&as_stored.load_all(&npz, device)?), expected);
    let widened = |dtype| match dtype {
        DType::I8 | DType::I16 | DType::U16 => DType::I32,
        DType::U32 | DType::U64 => DType::I64,
        other => other,
    };
    let expected = expected.into_iter().map(|(name, dtype, shape, values)| (name, widened(dtype), shape, values));
    assert_eq!(describe(&io::load_all(&npz, device)?), Vec::from_iter(expected));
    Ok(())
}

fn keys(device: &Device) -> Outcome {
    let (byte, with) = (|value| array("|u1", "", &[value]), |key| LoadOptions::new().key(key));
    let several = zipped(Deflated, &[("b.npy", byte(1)), ("o.npy", array("|O", "", &[])), ("a.npy", byte(2))]);
    assert_eq!(load_as(with("a").dtype(DType::F32), "x.npz", &several, device)?.into_dense()?.item::<f32>()?, 2.);
    refused(load("x.npz", &several, device), Kind::Argument, "load", r#"`key`: "b", "o", "a""#);
    refused(load_as(with("c"), "x.npz", &several, device), Kind::Argument, "load", r#"no array "c", only "b""#);
    refused(
        load_as(with("o"), "x.npz", &several, device),
        Kind::Unsupported,
        "load",
        r#"x.npz: array "o": the pickled"#,
    );
    refused(load_as(with("a"), "x.npy", byte(1), device), Kind::Argument, "load", "no key");
    refused(load("x.npz", zipped(Stored, &[]), device), Kind::Argument, "load", "no array");
    let repacked = zipped(Stored, &[("d/", vec![]), ("d/a.npy", byte(3)), ("__MACOSX/d/._a.npy", vec![0])]);
    assert_eq!(load("x.npz", repacked, device)?.into_dense()?.item::<u8>()?, 3);

    // These are SciPy's names, but its `format` is a string.
    let folder = tempfile::tempdir()?;
    let (path, x) = (folder.path().join("x.npz"), Tensor::arange(2, DType::I32, device)?);
    io::save_npz(&path, ["format", "shape", "data"].map(|name| (name, &x)))?;
    assert_eq!((io::load_all(&path, device)?.len(), with("data").load_all(&path, device)?.len()), (3, 1));
    io::save_npy(path.with_extension("npy"), &x)?;
    refused(io::load_all(path.with_extension("npy"), device), Kind::Argument, "load_all", "`load`");
    Ok(())
}

fn a_case_takes_a_key(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (case, x) = (folder.path().join("case.json"), Tensor::arange(3, DType::I32, device)?);
    io::save_npz(folder.path().join("x.npz"), [("all", &x), ("last", &x.narrow(0, 1, 2)?)])?;
    let step = r#"{"let": "x", "op": "load", "path": "x.npz", "key": "last"}"#;
    std::fs::write(&case, format!(r#"{{"name": "key", "steps": [{step}], "show": ["x"]}}"#))?;
    let done = Command::new(env!("CARGO_BIN_EXE_lockstride")).args(["run", "--backend", "cpu"]).arg(case).output()?;
    assert!(String::from_utf8_lossy(&done.stdout).contains(r#""data":[1,2]"#), "{done:?}");
    Ok(())
}

fn refused_writes(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (path, x) = (folder.path().join("x"), Tensor::arange(2, DType::F32, device)?);
    refused(io::save_npz(&path, [("a", &x), ("a", &x)]), Kind::Argument, "save_npz", "name \"a\"");
    refused(io::save_npz(&path, [("a\0", &x)]), Kind::Argument, "save_npz", "NUL");
    refused(
        io::save_npz(&path, [("a", &x), ("a.npy", &x)]),
        Kind::Argument,
        "save_npz",
        "\"a.npy\" could not be found",
    );
    refused(io::save_npz(&path, [("__MACOSX/a", &x)]), Kind::Argument, "save_npz", "could not be found");
    refused(io::save_safetensors(&path, [("a", &x), ("a", &x)]), Kind::Argument, "save_safetensors", "name \"a\"");
    refused(io::save_safetensors(&path, [("__metadata__", &x)]), Kind::Argument, "save_safetensors", "reserves");
    let vast = x.narrow(0, 0, 1)?.expand([1usize << 62])?;
    refused(io::save_safetensors(&path, [("a", vast)]), Kind::Limit, "save_safetensors", "more than");
    Ok(())
}

fn npz_faults(device: &Device) -> Outcome {
    let fault = |file: &[u8], mentions| refused(load("x.npz", file, device), Kind::Format, "load", mentions);
    let replaced = |file: &[u8], old: &[u8], new: &[u8]| {
        let mut file = file.to_vec();
        while let Some(at) = file.windows(old.len()).position(|found| found == old) {
            file[at..at + new.len()].copy_from_slice(new);
        }
        file
    };
    let member = array("|u1", "4,", b"wxyz");
    let file = zipped(Stored, &[("a.npy", member.clone())]);
    fault(&replaced(&file, b"wxyz", b"Wxyz"), "array \"a\": the file is damaged");
    fault(&file[..file.len() - 30], "not a whole .npz");
    fault(&member, "not a whole .npz");
    fault(
        &replaced(&zipped(Stored, &[("a.npy", member.clone()), ("b.npy", member.clone())]), b"b.npy", b"a.npy"),
        "same name",
    );
    fault(&zipped(Stored, &[("a.npy", member.clone()), ("a", member)]), "two arrays have the name \"a\"");

    let member = array("|u1", "4000000000,", &[0; 1000]);
    let honest = zipped(Deflated, &[("a.npy", member.clone())]);
    fault(&honest, "ends early");
    // The archive backs the array's claim, and only the data gives it away.
    fault(&replaced(&honest, &(member.len() as u32).to_le_bytes(), &4_100_000_000u32.to_le_bytes()), "array \"a\"");
    Ok(())
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn safetensors_bytes(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.safetensors");
    let one = Tensor::full(1, 1u8, device)?;
    io::save_safetensors(&path, [("a", &one), ("b", &one.to_dtype(DType::BF16)?)])?;
    let header = r#"{"a":{"dtype":"U8","shape":[1],"data_offsets":[2,3]},"b":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}"#;
    assert_eq!(std::fs::read(&path)?, safetensors(&format!("{header:112}"), &[0x80, 0x3f, 1]));

    let header = r#"{"__metadata__": {"by": "hand"}, "w": {"dtype": "I8", "shape": [2], "data_offsets": [0, 2]}}"#;
    assert_eq!(load("x.safetensors", safetensors(header, &[255, 3]), device)?.into_dense()?.to_vec::<i32>()?, [-1, 3]);
    Ok(())
}

fn safetensors_faults(device: &Device) -> Outcome {
    let entry = |dtype, size: u64, end: u64| {
        format!(r#""w": {{"dtype": "{dtype}", "shape": [{size}], "data_offsets": [0, {end}]}}"#)
    };
    for (entries, kind, mentions) in [
        (entry("U8", 1 << 40, 1 << 40), Kind::Format, "promises 1099511627776 bytes of elements, and 2 follow"),
        (entry("U8", 1, 1), Kind::Format, "promises 1 bytes"),
        (entry("F32", 2, 2), Kind::Format, "malformed"),
        (entry("F64", u64::MAX, 2), Kind::Format, "overflow"),
        (entry("BOOL", 2, 2), Kind::Format, "array \"w\": element 1 is the byte 2"),
        (entry("F8_E4M3", 2, 2), Kind::Unsupported, "F8_E4M3"),
        (entry("U8", 2, 2) + "," + &entry("I8", 2, 2), Kind::Format, "two arrays have the name \"w\""),
        ("\n\"w\": 3".into(), Kind::Format, "line 2"),
    ] {
        refused(load("x.safetensors", safetensors(&format!("{{{entries}}}"), &[1, 2]), device), kind, "load", mentions);
    }
    refused(load("x.safetensors", [0xff; 16], device), Kind::Format, "load", "claims 18446744073709551615 bytes");
    refused(load("x.safetensors", 99u64.to_le_bytes(), device), Kind::Format, "load", "inside its header");
    Ok(())
}
