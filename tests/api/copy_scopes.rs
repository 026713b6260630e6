//! Tests that every copy is recorded with its caller's line, and can be forbidden.

use std::sync::Barrier;

use lockstride::{
    Backend, DType, Device, ErrorKind, Result, SparseTensor, Tensor,
    copies::{self, Reason},
};

use crate::{Outcome, errors::refused};

crate::tests![
    each_copy_is_seen_and_can_be_forbidden,
    views_and_arithmetic_copy_nothing,
    the_report,
    scopes_nest_and_end,
    threads_do_not_mix
];

fn transposed(device: &Device) -> Result<Tensor> {
    Tensor::arange(16, DType::F32, device)?.view([4, 4])?.transpose(0, 1)
}

fn each_copy_is_seen_and_can_be_forbidden(device: &Device) -> Outcome {
    let (x, folder) = (transposed(device)?, tempfile::tempdir()?);
    let (indices, values) =
        (Tensor::arange(4, DType::I64, device)?.view([2, 2])?, Tensor::ones(2, DType::F32, device)?);
    let (sparse, swapped) = (SparseTensor::from_coo(&indices, &values, [4, 4])?, indices.transpose(0, 1)?);
    let (plain, row) = (x.transpose(0, 1)?, x.select(0, 0)?.expand([4, 4])?);
    let before = x.to_vec::<f32>()?;

    let check = |line, op, reason, bytes, call: &dyn Fn() -> Result<()>| -> Outcome {
        if reason != Reason::Requested {
            let (result, report) = copies::record(|| copies::forbid(call));
            refused(result, ErrorKind::Copy, op, &format!("{}:{line}", file!()));
            assert!(report.is_empty() && x.to_vec::<f32>()? == before, "{op} was refused, and did something");
        }
        let (result, report) =
            copies::record(|| if reason == Reason::Requested { copies::forbid(call) } else { call() });
        let [record] = Vec::from_iter(report.records().iter().filter(|record| record.reason == reason))[..] else {
            return Err(format!("{op}: {report}").into());
        };
        assert_eq!((record.op, record.reason, record.bytes_each, record.count), (op, reason, bytes, 1));
        assert_eq!((record.location.file(), record.location.line()), (file!(), line), "{op}");
        x.copy_from_slice(&before)?;
        Ok(result?)
    };
    macro_rules! check {
        ($op:literal, $reason:ident, $bytes:literal, $call:expr) => {
            check(line!(), $op, Reason::$reason, $bytes, &|| $call.map(drop))?
        };
    }
    check!("copy", Requested, 64, x.copy());
    check!("contiguous", NotContiguous, 64, x.contiguous());
    check!("reshape", Reshape, 64, x.reshape(-1));
    check!("flatten", Reshape, 64, x.flatten(0, 1));
    check!("add_", Overlap, 64, x.add_(&plain));
    check!("assign", Overlap, 64, x.assign(&plain * 2.0));
    check!("copy_", Overlap, 16, x.copy_(&row));
    check!("copy_", Requested, 64, x.copy_(&x));
    check!("from_coo", Requested, 8, SparseTensor::from_coo(&indices, &values, [4, 4]));
    check!("masked_fill_", Overlap, 64, x.masked_fill_(plain.expr().gt(3), 0));
    check!("to_vec", Transfer, 64, x.to_vec::<f32>());
    check!("to_vec", Transfer, 128, plain.expand([2, 4, 4])?.to_vec::<f32>());
    check!("copy_to_slice", Transfer, 64, x.copy_to_slice(&mut [0f32; 16]));
    check!("copy_from_slice", Transfer, 64, x.copy_from_slice(&[0f32; 16]));
    check!("save_npy", Transfer, 64, lockstride::io::save_npy(folder.path().join("x.npy"), &x));
    check!("from_coo", Requested, 8, SparseTensor::from_coo(&swapped, &values, [4, 4]));
    check!("matmul", Compress, 8, x.matmul(&sparse));
    check!("sum", Compress, 8, sparse.neg()?.sum(0, false));
    check!("matmul_into", Overlap, 64, sparse.matmul_into(&x, &x));
    check!("with_values", Requested, 8, sparse.with_values(&values));
    check!("to_sparse", Requested, 60, x.to_sparse());
    check!("to_dense", Requested, 64, sparse.to_dense());
    check!("cat", Requested, 64, Tensor::cat(&[&x], 0));
    check!("repeat", Requested, 128, x.repeat([2, 1]));
    check!("flip", Requested, 64, x.flip(0));
    check!("indices", Requested, 32, sparse.indices());
    check!("values", Requested, 8, sparse.values());
    if device.backend() != Backend::Cpu {
        let cpu = Device::new(Backend::Cpu)?;
        let elsewhere = Tensor::ones([4, 4], DType::F32, &cpu)?;
        check!("to_device", Requested, 64, x.to_device(&cpu));
        check!("copy_", Transfer, 64, x.copy_(&elsewhere));
    }
    _ = copies::forbid(|| sparse.matmul(&x).and(x.matmul(&sparse)))?;
    Ok(())
}

fn views_and_arithmetic_copy_nothing(device: &Device) -> Outcome {
    let x = transposed(device)?;
    assert!(x.reshape_would_copy(-1)? && !x.reshape_would_copy([2, 2, 4])?);
    refused(x.reshape_would_copy(5), ErrorKind::Shape, "reshape_would_copy", "16 elements");
    let (result, report) = copies::record(|| {
        x.reshape([2, 2, 4])?.add(1)?.sum(1, false)?.contiguous()?.to_vec::<f32>()?;
        x.narrow(0, 0, 2)?.add_(x.narrow(0, 2, 2)?)?;
        _ = x.narrow(0, 0, 0)?.copy()?;
        x.matmul(&x)?.cumsum(0).map(|_| x.to_string())
    });
    assert!(result.is_ok() && report.is_empty() && report.to_string() == "no copies", "{report}");
    Ok(())
}

fn the_report(device: &Device) -> Outcome {
    let x = Tensor::zeros([64, 32], DType::F32, device)?.transpose(0, 1)?;
    let (result, report) = copies::record(|| -> Result<u32> {
        for turn in 0..10 {
            _ = x.narrow(0, turn, 1 + turn % 5)?.contiguous()?;
            _ = x.reshape(-1)?;
        }
        Ok(line!() - 3)
    });
    let (line, file) = (result?, file!());
    assert_eq!((report.count(), report.bytes(), report.records().len()), (20, 89_600, 6));
    let small =
        |rows| format!("    2 × f32, shape [{rows}, 64] with strides [1, 32] → [64, 1]: the tensor is not contiguous");
    let expected = [
        "87.5 KiB in 20 copies",
        &format!("{file}:{}:19: reshape: 80.0 KiB in 10 copies", line + 1),
        "    10 × f32, shape [32, 64] with strides [1, 32] → [64, 1]: strides cannot express the new shape",
        &format!("{file}:{line}:50: contiguous: 7.5 KiB in 10 copies"),
        &small(5),
        &small(4),
        &small(3),
        "    and 1.5 KiB in 4 copies of other layouts",
    ];
    assert_eq!(report.to_string(), expected.join("\n"));
    Ok(())
}

fn scopes_nest_and_end(device: &Device) -> Outcome {
    let x = transposed(device)?;
    let ((_, inner), outer) = copies::record(|| {
        _ = x.contiguous().unwrap();
        copies::forbid(|| copies::record(|| (copies::allow(|| x.contiguous()).unwrap(), x.contiguous().unwrap_err())))
    });
    assert_eq!((inner.count(), outer.count()), (1, 2));

    let (_, report) = copies::record(|| {
        let unwind = || copies::record(|| copies::forbid(|| std::panic::resume_unwind(Box::new(()))));
        assert!(std::panic::catch_unwind::<_, ((), _)>(unwind).is_err());
        x.contiguous().unwrap()
    });
    assert_eq!(report.count(), 1);
    Ok(())
}

fn threads_do_not_mix(device: &Device) -> Outcome {
    let (x, together) = (transposed(device)?, Barrier::new(3));
    let work = |copies| {
        together.wait();
        let made = (0..copies).filter(|_| x.contiguous().is_ok()).count();
        together.wait();
        made
    };
    let found = std::thread::scope(|scope| {
        let recorders = [3, 5].map(|copies| scope.spawn(move || copies::record(|| work(copies))));
        let forbidder = copies::record(|| copies::forbid(|| work(4)));
        [forbidder].into_iter().chain(recorders.map(|thread| thread.join().unwrap())).collect::<Vec<_>>()
    });
    assert_eq!(Vec::from_iter(found.iter().map(|(made, report)| (*made, report.count()))), [(0, 0), (3, 3), (5, 5)]);
    Ok(())
}
