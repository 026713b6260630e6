//! Tests of the memory that loading takes. Each runs in its own process.

use std::{fs, io::Write};

use lockstride::{
    Backend, DType, Device, ErrorKind as Kind, Tensor,
    io::{self, LoadOptions},
};

use super::{array, gzip, zipped};
use crate::{Outcome, errors::refused, memory::status_bytes};

crate::tests![a_memory_limit_refuses_from_the_header, loading_holds_little_beside_the_tensor];

fn a_memory_limit_refuses_from_the_header(device: &Device) -> Outcome {
    // The data of each file is wrong from its start, which would be the error if any of it were read.
    let bools = array("|b1", "2000000,", &vec![7; 2_000_000]);
    let header = r#"{"x":{"dtype":"BOOL","shape":[2000000],"data_offsets":[0,2000000]}}"#;
    let mtx = |head: &str| gzip(&format!("%%MatrixMarket matrix {head}\n{}", "x\n".repeat(2_000_000)));
    let files = [
        ("x.npz", zipped(zip::CompressionMethod::Deflated, &[("x.npy", bools.clone())])),
        ("x.npy", bools),
        ("x.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![7; 2_000_000]].concat()),
        ("x.mtx.gz", mtx("array real general\n1000 1000")),
        ("x.mtx.gz", mtx("coordinate pattern general\n9 9 1000000")),
    ];
    for (name, content) in files {
        device.set_memory_limit(None);
        refused(super::load(name, &content, device), Kind::Format, "load", name);
        device.set_memory_limit(Some(1 << 20));
        refused(super::load(name, &content, device), Kind::OutOfMemory, "load", name);
    }
    Ok(())
}

fn loading_holds_little_beside_the_tensor(device: &Device) -> Outcome {
    // The simulator keeps a record beside each byte, so only the result is checked there.
    let len = if device.backend() == Backend::Cuda { (1 << 20) + 3 } else { (96 << 20) + 3 };
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.npy");
    let mut file = fs::File::create(&path)?;
    file.write_all(&array(">i2", &format!("{},", len / 4), &[]))?;
    let period: Vec<_> = (0..1001i16).flat_map(i16::to_be_bytes).collect();
    (0..=len / 4 / 1001).try_for_each(|_| file.write_all(&period))?;
    Tensor::ones(9, DType::F32, device)?.to_vec::<f32>()?;

    let before = status_bytes("VmRSS:");
    let x = LoadOptions::new().dtype(DType::F32).load(&path, device)?.into_dense()?;
    device.synchronize()?;
    if let (Some(before), Some(peak), false) = (before, status_bytes("VmHWM:"), device.backend() == Backend::Cuda) {
        assert!(peak - before <= len + len / 4, "{} bytes for {len}", peak - before);
    }
    assert!(x.to_vec::<f32>()?.into_iter().eq((0..len / 4).map(|at| (at % 1001) as f32)));
    let bytes = Tensor::arange((1 << 20) + 3, DType::U8, device)?;
    io::save_npy(&path, &bytes)?;
    assert_eq!(io::load(&path, device)?.into_dense()?.digest()?, bytes.digest()?);
    Ok(())
}
