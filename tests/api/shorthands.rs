//! Tests that the shorthand calls give PyTorch's results.

use lockstride::{Backend, DType, Device, ErrorKind as Kind, Factor, Generator, Result, SparseTensor, Tensor};

use crate::{Outcome, errors::refused};

crate::tests![
    parts,
    matrices,
    elements,
    a_resumed_generator,
    any_kind_of_factor,
    a_choice_of_two_numbers,
    devices_by_name
];

fn parts(device: &Device) -> Outcome {
    let x = Tensor::arange(6, DType::I32, device)?;
    let lists = |parts: Vec<Tensor>| parts.iter().map(Tensor::to_vec::<i32>).collect::<Result<Vec<_>>>();
    assert_eq!(lists(x.split(4, -1)?)?, [vec![0, 1, 2, 3], vec![4, 5]]);
    assert_eq!(lists(x.chunk(4, 0)?)?, [[0, 1], [2, 3], [4, 5]]);
    assert_eq!(lists(x.split(u64::MAX, 0)?)?, [[0, 1, 2, 3, 4, 5]]);
    assert!(x.chunk(2, 0)?[1].shares_storage(&x));
    let empty = x.narrow(0, 0, 0)?;
    assert_eq!([empty.split(0, 0)?.len(), empty.split(2, 0)?.len(), empty.chunk(3, 0)?.len()], [1, 1, 3]);
    refused(x.split(0, 0), Kind::Argument, "split", "size 0");
    refused(x.chunk(0, 0), Kind::Argument, "chunk", "is 0");
    refused(x.select(0, 0)?.size(0), Kind::Dim, "size", "scalar");
    Ok(())
}

fn matrices(device: &Device) -> Outcome {
    let x = Tensor::arange(7, DType::I32, device)?.narrow(0, 1, 6)?.view([2, 3])?;
    assert_eq!(x.t()?.tril(-1)?.to_vec::<i32>()?, [0, 0, 2, 0, 3, 6]);
    assert_eq!(x.expand([2, 2, 3])?.triu(0)?.to_vec::<i32>()?, [1, 2, 3, 0, 5, 6].repeat(2));
    assert_eq!(x.triu(u64::MAX)?.digest()?, x.zeros_like()?.digest()?);
    assert_eq!(x.select(0, 0)?.dot(&x.select(0, 1)?.t()?)?.item::<i32>()?, 32);
    assert_eq!(Tensor::eye(2, DType::Bool, device)?.to_vec::<bool>()?, [true, false, false, true]);
    for n in [0, 3] {
        assert_eq!(
            SparseTensor::eye(n, DType::I32, device)?.to_dense()?.digest()?,
            Tensor::eye(n, DType::I32, device)?.digest()?
        );
    }
    refused(x.dot(&x), Kind::Shape, "dot", "[2, 3]");
    refused(x.unsqueeze(0)?.t(), Kind::Shape, "t", "[1, 2, 3]");
    refused(x.select(0, 0)?.triu(0), Kind::Shape, "triu", "[3]");
    Ok(())
}

fn elements(device: &Device) -> Outcome {
    let x = Tensor::from_slice(&[f64::NEG_INFINITY, f64::MAX, f64::NAN, 0.5, f64::INFINITY], 5, device)?;
    assert_eq!(x.isinf()?.to_vec::<bool>()?, [true, false, false, false, true]);
    assert_eq!(x.isinf()?.isinf()?.to_vec::<bool>()?, [false; 5]);
    // The second block's own product is beyond f32.
    let factors = Tensor::from_slice(&[[0.0625f32; 32], [16.; 32]].concat(), 64, device)?;
    assert_eq!(factors.cumprod(0)?.select(0, -1)?.item::<f32>()?, 1.);
    let clamped = x.clamp(0, 1)?;
    assert_eq!(clamped.masked_fill(clamped.isnan()?, 7)?.to_vec::<f64>()?, [0., 1., 7., 0.5, 1.]);
    Ok(())
}

fn a_resumed_generator(device: &Device) -> Outcome {
    let draw = |generator: &mut Generator| Tensor::rand(3, DType::F32, generator, device)?.to_vec::<f32>();
    let mut generator = Generator::new(5);
    let first = draw(&mut generator)?;
    let second = draw(&mut Generator::resume(generator.seed(), generator.draws()))?;
    assert!(second == draw(&mut generator)? && second != first);
    Ok(())
}

fn any_kind_of_factor(device: &Device) -> Outcome {
    fn generic(x: &Tensor, y: &impl Factor) -> Result<Tensor> {
        x.matmul(y)
    }
    /// Release 0.1 takes a mutable reference without moving it, and has a method that fits this pointer.
    fn in_place(x: &Tensor, y: &mut Tensor) -> Result<Tensor> {
        let product: fn(&Tensor, &Tensor) -> Result<Tensor> = Tensor::matmul;
        x.matmul_into(y, &x.matmul(y)?)?;
        *y = product(x, y)?;
        Ok(y.alias())
    }
    let x = Tensor::arange(4, DType::I32, device)?.view([2, 2])?;
    let (mut own, sparse, borrowed) = (x.copy()?, x.to_sparse()?, &&x);
    let products = [
        x.matmul(borrowed),
        in_place(&x, &mut own),
        x.matmul(&(&x + 0)),
        x.matmul_with(x.copy()?, Default::default()),
        (&x * 1).matmul(&x + 0),
        generic(&x, &sparse),
        x.expr().matmul(sparse.clone()),
    ];
    for product in products {
        assert_eq!(product?.to_vec::<i32>()?, [2, 3, 6, 11]);
    }
    // The operators on references leave an owned tensor its methods.
    assert_eq!(
        (&sparse.add(&sparse)? - &(&sparse * 3)?)?.values()?.to_vec::<i32>()?,
        (-&sparse)?.values()?.to_vec::<i32>()?
    );
    Ok(())
}

fn a_choice_of_two_numbers(device: &Device) -> Outcome {
    let mask = Tensor::from_slice(&[true, false], 2, device)?;
    assert_eq!(mask.where_cond(0.5, 2)?.to_vec::<f32>()?, [0.5, 2.]);
    assert_eq!(mask.where_cond(1, -2)?.to_vec::<i64>()?, [1, -2]);
    let doubles = Tensor::zeros(2, DType::F64, device)?;
    assert_eq!((mask.expr().where_cond(0.1, 0) + &doubles).eval()?.to_vec::<f64>()?, [0.1, 0.]);
    Ok(())
}

fn devices_by_name(device: &Device) -> Outcome {
    for name in [device.backend().to_string(), format!("{}:0", device.backend())] {
        assert_eq!(name.parse::<Device>()?.backend(), device.backend());
    }
    assert_eq!("best".parse::<Device>()?.backend(), Device::best()?.backend());
    for name in ["", "tpu", "cpu:", "cpu:-1", "cpu:1"] {
        assert!(name.parse::<Device>().is_err(), "{name}");
    }
    assert!(
        Backend::ALL.iter().all(|backend| "tpu"
            .parse::<Device>()
            .unwrap_err()
            .to_string()
            .contains(&backend.to_string()))
    );
    Ok(())
}
