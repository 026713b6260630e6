//! Tests that bad input gets a typed error that names the op and the values at fault.

use std::fmt::Debug;

use lockstride::{Backend, DType, Device, ErrorKind as Kind, Result, SparseTensor, Tensor};

use crate::Outcome;

crate::tests![views, sizes, arithmetic, reductions, sparse_input, products, devices];

#[track_caller]
pub fn refused(result: Result<impl Debug>, kind: Kind, op: &str, mentions: &str) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.op()), (kind, op), "{error}");
    assert!(error.to_string().starts_with(op) && error.to_string().contains(mentions), "{error}");
}

fn views(device: &Device) -> Outcome {
    let x = Tensor::arange(6, DType::F32, device)?.view([2, 3])?;
    refused(x.transpose(0, 1)?.view(6), Kind::View, "view", "shape [3, 2] with strides [1, 3]");
    refused(x.view(4), Kind::Shape, "view", "[4] cannot hold the 6 elements");
    refused(x.reshape([-1, -1]), Kind::Shape, "reshape", "more than one -1");
    refused(x.reshape([-2, -3]), Kind::Shape, "reshape", "negative size -2");
    refused(x.narrow(0, 0, 0)?.reshape([0, -1]), Kind::Shape, "reshape", "could be any size");
    refused(x.view([1, 1, 1, 1, 1, 1, 1, 1, 6]), Kind::Limit, "view", "the limit is 8");
    refused(x.transpose(0, -3), Kind::Dim, "transpose", "dimension -3");
    refused(x.permute([0, -2]), Kind::Dim, "permute", "dimension 0 twice");
    refused(x.flatten(1, 0), Kind::Dim, "flatten", "start_dim 1");
    refused(x.expand([4, 3]), Kind::Shape, "expand", "dimension 0 has size 2");
    refused(x.narrow(1, 2, usize::MAX), Kind::Index, "narrow", "length 18446744073709551615");
    refused(x.select(0, -3), Kind::Index, "select", "index -3");
    refused(x.slice(0, None, None, 0), Kind::Argument, "slice", "step");
    refused(x.unfold(1, 4, 1), Kind::Shape, "unfold", "size 4");
    refused(x.as_strided([2, 3], [3, 1], 1), Kind::Index, "as_strided", "position 6");
    refused(x.as_strided(5, 1i64 << 62, 0), Kind::Index, "as_strided", "holds 6 elements");
    refused(x.to_vec::<f64>(), Kind::DType, "to_vec", "holds f32, not f64");
    Ok(())
}

fn sizes(device: &Device) -> Outcome {
    refused(Tensor::from_slice(&[1f32; 3], [2, 2], device), Kind::Shape, "from_slice", "4 elements, not 3");
    refused(Tensor::zeros([1u64 << 40; 2], DType::F32, device), Kind::Limit, "zeros", "1099511627776");
    refused(Tensor::ones(1u64 << 62, DType::F64, device), Kind::Limit, "ones", "elements of 8 bytes");

    let huge = Tensor::full(1, 7i32, device)?.expand(1u64 << 58)?;
    let kind = if device.backend() == Backend::Wgpu { Kind::Limit } else { Kind::OutOfMemory };
    refused(huge.contiguous(), kind, "contiguous", "1152921504606846976 bytes");
    refused(huge.to_vec::<i32>(), Kind::OutOfMemory, "to_vec", "1152921504606846976 bytes");
    assert_eq!(huge.narrow(0, -2, 2)?.to_vec::<i32>()?, [7, 7], "the device stays usable");
    Ok(())
}

fn arithmetic(device: &Device) -> Outcome {
    let (x, n) = (Tensor::ones([2, 3], DType::F32, device)?, Tensor::ones(3, DType::U8, device)?);
    refused(x.add(&n), Kind::DType, "add", "f32 and u8, and nothing is promoted silently; cast one with `to_dtype`");
    refused(x.mul(x.transpose(0, 1)?), Kind::Shape, "mul", "[2, 3] and [3, 2] do not broadcast");
    refused(n.add(300), Kind::DType, "add", "u8 cannot hold 300");
    refused(n.mul(0.5), Kind::DType, "mul", "u8 cannot hold 0.5");
    refused(n.div(2), Kind::DType, "div", "takes floats, not u8");
    refused((&n * 2).sqrt().eval(), Kind::DType, "eval", "`sqrt` takes floats");
    refused(n.gt(0)?.neg(), Kind::DType, "neg", "logical_not");
    refused(x.where_cond(&x, 0), Kind::DType, "where_cond", "the mask is f32");
    refused(x.matmul(&x), Kind::Shape, "matmul", "3 columns meet 2 rows");
    refused(x.matmul(&n), Kind::DType, "matmul", "f32 and u8");
    refused(x.bmm(&x), Kind::Shape, "bmm", "`matmul` broadcasts");
    refused(x.expand([2, 2, 3])?.matmul(&x.transpose(0, 1)?.expand([3, 3, 2])?), Kind::Shape, "matmul", "batch");
    let huge = x.narrow(0, 0, 1)?.narrow(1, 0, 1)?;
    refused(huge.expand((1u64 << 40, 1))?.add(huge.expand((1, 1u64 << 40))?), Kind::Limit, "add", "multiply to more");
    Ok(())
}

fn reductions(device: &Device) -> Outcome {
    let (none, n) = (Tensor::ones([2, 0], DType::F32, device)?, Tensor::ones([2, 2], DType::I32, device)?);
    refused(none.amax(1, false), Kind::Shape, "amax", "hold no element");
    refused(none.argmin((), false), Kind::Shape, "argmin", "[2, 0]");
    refused(n.mean((), false), Kind::DType, "mean", "cast with `to_dtype`");
    refused(n.var(0, 1, false), Kind::DType, "var", "not i32");
    refused(n.sum([0, -2], false), Kind::Dim, "sum", "twice");
    refused(n.sum(Vec::<usize>::new(), false), Kind::Dim, "sum", "pass `()`");
    refused(n.cumsum(2), Kind::Dim, "cumsum", "dimension 2");
    refused(none.norm(3., 0, false), Kind::Unsupported, "norm", "p is 3");
    Ok(())
}

fn sparse_input(device: &Device) -> Outcome {
    let indices = Tensor::from_slice(&[0i64, 1, 2, -1], [2, 2], device)?;
    let values = Tensor::ones(2, DType::F32, device)?;
    let coo = |indices: &Tensor, values: &Tensor, shape: &[i64]| SparseTensor::from_coo(indices, values, shape);
    refused(
        coo(&indices, &values, &[2, 2]),
        Kind::Index,
        "from_coo",
        "entry 0 has index 2, which is outside dimension 1",
    );
    refused(coo(&indices, &values, &[2, 3]), Kind::Index, "from_coo", "entry 1 has index -1");
    refused(coo(&indices, &values, &[2, 3, 4]), Kind::Shape, "from_coo", "[3, n]");
    refused(coo(&indices, &values.narrow(0, 0, 1)?, &[2, 3]), Kind::Shape, "from_coo", "[2, 2] and [1]");
    refused(coo(&values.view([1, 2])?, &values, &[2]), Kind::DType, "from_coo", "not f32");
    let many = |tensor: &Tensor| tensor.narrow(-1, 0, 1)?.expand((tensor.shape()[0], 1u64 << 31));
    refused(
        coo(&many(&indices)?, &many(&values)?.select(0, 0)?, &[2, 3]),
        Kind::Limit,
        "from_coo",
        "2147483648 entries",
    );
    Ok(())
}

fn products(device: &Device) -> Outcome {
    let (indices, values) = (Tensor::zeros([3, 1], DType::I64, device)?, Tensor::full(1, 2f32, device)?);
    let g = SparseTensor::from_coo(&indices, &values, [2, 2, 3])?;
    let dense = |shape: &[usize], dtype| Tensor::ones(shape, dtype, device).unwrap();
    refused(g.bmm(&dense(&[3, 3, 1], DType::F32)), Kind::Shape, "bmm", "[2, 2, 3] and [3, 3, 1]");
    refused(g.bmm(&dense(&[3, 1], DType::F32)), Kind::Shape, "bmm", "`matmul` broadcasts");
    refused(g.bmm(&dense(&[2, 2, 1], DType::F32)), Kind::Shape, "bmm", "3 columns meet 2 rows");
    refused(g.bmm(&dense(&[2, 3, 1], DType::F64)), Kind::DType, "bmm", "are f32 and f64");
    refused(g.matmul(&dense(&[3, 3, 1], DType::F32)), Kind::Shape, "matmul", "the batch dimensions");
    let wide = SparseTensor::from_coo(&indices, &values, [1, 1, 1u64 << 32])?;
    refused(wide.matmul(&values.expand(1u64 << 32)?), Kind::Limit, "matmul", "4294967296 terms");
    assert_eq!(g.bmm(&dense(&[2, 3, 1], DType::F32))?.to_vec::<f32>()?, [2., 0., 0., 0.], "the device stays usable");
    Ok(())
}

fn devices(device: &Device) -> Outcome {
    let backend = device.backend();
    assert_eq!(&Device::with_index(backend, 0)?, device);
    assert_eq!(&Device::list(backend)?[0], device.info());
    refused(Device::with_index(backend, 99), Kind::Unavailable, "Device::with_index", &device.info().name);
    if backend != Backend::Cpu {
        let cpu = Device::new(Backend::Cpu)?;
        let (indices, values) = (Tensor::zeros([2, 1], DType::I64, device)?, Tensor::full(1, 2f32, device)?);
        let elsewhere = Tensor::full(1, 2f32, &cpu)?;
        refused(values.add(&elsewhere), Kind::Device, "add", "cpu:0");
        refused(values.assign(&elsewhere), Kind::Device, "assign", "`to_device`");
        refused(values.matmul(&elsewhere), Kind::Device, "matmul", "cpu:0");
        refused(SparseTensor::from_coo(&indices, &elsewhere, [1, 1]), Kind::Device, "from_coo", "cpu:0");
        refused(
            SparseTensor::from_coo(&indices, &values, [1, 1])?.matmul(&elsewhere),
            Kind::Device,
            "matmul",
            &device.to_string(),
        );
    }
    Ok(())
}
