//! Tests that the layers of `nn` have the bits of their written formulas, whatever the batch and the padding.

use lockstride::{
    Backend, DType, Device, ErrorKind as Kind, Generator, MatmulOptions, Result, Tensor,
    nn::{self, AttentionOptions, ConvOptions, CrossEntropyOptions, PadMode, PoolOptions},
};

use crate::{Outcome, errors::refused, support::vector};

crate::tests![
    norms,
    convolutions,
    attention,
    padding_changes_no_bit,
    narrow_factors,
    dropout,
    narrow_activations,
    empty_inputs_cost_nothing,
    refusals
];

fn normal<const N: usize>(shape: [usize; N], seed: u64, device: &Device) -> Result<Tensor> {
    Tensor::randn(shape, DType::F32, &mut Generator::new(seed), device)
}

fn norms(device: &Device) -> Outcome {
    for width in [5, 768, 1030, 40_000] {
        let (x, weight, bias) =
            (normal([3, width], 1, device)?.add(9)?, normal([width], 2, device)?, normal([width], 3, device)?);
        let (mean, d) = (|x: &Tensor| x.mean(-1, true), x.sub(x.mean(-1, true)?)?);
        let variance = (mean(&d.square()?)? - mean(&d)?.square()?).maximum(0);
        let want = ((&d - mean(&d)?) * (variance + 1e-5).rsqrt() * &weight + &bias).eval()?;
        let uncentred = (&x * (mean(&x.square()?)? + 1e-5).rsqrt() * &weight).eval()?;
        for x in [x.alias(), x.t()?.contiguous()?.t()?] {
            assert_eq!(nn::layer_norm(&x, width, &weight, &bias, 1e-5)?.digest()?, want.digest()?, "{width}");
            assert_eq!(nn::rms_norm(&x, width, &weight, 1e-5)?.digest()?, uncentred.digest()?, "{width}");
        }
        let constant = nn::layer_norm(&Tensor::full(width, 1_000_000.1f32, device)?, width, None, None, 1e-5)?;
        assert_eq!(constant.to_vec::<f32>()?, vec![0.0; width]);
    }
    Ok(())
}

fn convolutions(device: &Device) -> Outcome {
    // On the CPU, these take tiles of several images, of several rows, and of part of a row.
    let shapes: &[_] = if device.backend() == Backend::Cpu {
        &[[90, 8, 12, 11], [2, 8, 150, 99], [1, 8, 3, 40_000]]
    } else {
        &[[2, 8, 7, 6]]
    };
    for &shape in shapes {
        let (x, weight, bias) = (normal(shape, 1, device)?, normal([5, 8, 3, 3], 2, device)?, normal([5], 3, device)?);
        let windows = nn::pad(&x, [1; 4], 0)?.unfold(2, 3, 2)?.unfold(3, 3, 1)?;
        let want = windows.tensordot(&weight, [1, 4, 5], [1, 2, 3])?.add(&bias)?.permute([0, 3, 1, 2])?;
        assert_eq!(
            nn::conv2d(&x, &weight, &bias, ConvOptions::new().padding(1).stride([2, 1]))?.digest()?,
            want.digest()?,
            "{shape:?}"
        );
    }
    Ok(())
}

fn attention(device: &Device) -> Outcome {
    let len = 140;
    let [query, key, value] = [1, 2, 3].map(|seed| normal([2, len, 4], seed, device).unwrap());
    let scores = query.matmul(&key.transpose(1, 2)?)?.mul(0.5)?;
    let is_later = Tensor::ones([len, len], DType::Bool, device)?.triu(1)?;
    let causal = scores.masked_fill(&is_later, f32::NEG_INFINITY)?.softmax(-1)?.matmul(&value)?;
    let attend = |query: &Tensor, options| nn::scaled_dot_product_attention(query, &key, &value, options)?.digest();
    assert_eq!(attend(&query, AttentionOptions::new())?, scores.softmax(-1)?.matmul(&value)?.digest()?);
    assert_eq!(attend(&query, AttentionOptions::new().causal(0))?, causal.digest()?);
    let (is_seen, nothing) = (is_later.logical_not()?, is_later.zeros_like()?);
    assert_eq!(attend(&query, AttentionOptions::new().mask(&is_seen))?, causal.digest()?);
    assert_eq!(attend(&query, AttentionOptions::new().mask(&nothing))?, causal.zeros_like()?.digest()?);
    assert_eq!(
        attend(&query.narrow(1, 77, 1)?, AttentionOptions::new().causal(77))?,
        causal.narrow(1, 77, 1)?.digest()?
    );
    Ok(())
}

fn padding_changes_no_bit(device: &Device) -> Outcome {
    let x = normal([1, 70, 4], 1, device)?;
    let padded = Tensor::cat(&[nn::pad(&x, [0, 0, 9, 0], f32::NAN)?, nn::pad(&x, [0, 0, 2, 7], f32::NAN)?], 0)?;
    let ranges = [9..79, 2..72];
    for options in [AttentionOptions::new(), AttentionOptions::new().causal(0)] {
        let want = nn::scaled_dot_product_attention(&x, &x, &x, options)?.digest()?;
        let got = nn::scaled_dot_product_attention(&padded, &padded, &padded, options.key_ranges(&ranges))?;
        for (row, range) in ranges.iter().enumerate() {
            assert_eq!(got.narrow(0, row, 1)?.narrow(1, range.start, 70)?.digest()?, want);
        }
    }
    Ok(())
}

fn narrow_factors(device: &Device) -> Outcome {
    for (narrow, wide) in [(DType::F16, DType::F32), (DType::BF16, DType::F32), (DType::I8, DType::I32)] {
        for (rows, fused) in [(1, false), (40, false), (40, true)] {
            let x = normal([rows, 70], 1, device)?.mul(50)?.to_dtype(wide)?;
            let weight = normal([33, 70], 2, device)?.mul(50)?.to_dtype(narrow)?;
            let (options, widened) = (MatmulOptions::new().fused(fused), weight.to_dtype(wide)?);
            let product =
                |left: &Tensor, right: &Tensor| left.matmul_with(right.t()?, options.out_dtype(wide))?.digest();
            assert_eq!(product(&x, &weight)?, x.matmul_with(widened.t()?, options)?.digest()?);
            assert_eq!(product(&weight, &x)?, widened.matmul_with(x.t()?, options)?.digest()?);
            assert_eq!(product(&weight, &weight)?, widened.matmul_with(widened.t()?, options)?.digest()?);
        }
    }
    Ok(())
}

fn dropout(device: &Device) -> Outcome {
    let x = Tensor::ones([100, 100], DType::F32, device)?;
    let dropped = |x: &Tensor, p| nn::dropout(x, p, &mut Generator::new(1));
    let (values, kept) = (dropped(&x, 0.75)?.unique()?, dropped(&x, 0.75)?.count_nonzero((), false)?);
    assert_eq!(values.to_vec::<f32>()?, [0., 4.]);
    assert!((2350..2650).contains(&kept.item::<i64>()?));
    assert_eq!(dropped(&x.t()?, 0.75)?.digest()?, dropped(&x, 0.75)?.digest()?);
    assert_eq!([dropped(&x, 0.0)?.digest()?, dropped(&x, 1.0)?.digest()?], [x.digest()?, x.zeros_like()?.digest()?]);
    Ok(())
}

fn narrow_activations(device: &Device) -> Outcome {
    for dtype in [DType::F16, DType::BF16] {
        let x = vector(&[-60_000f32, -5., -3., 0., 60_000.], device)?.to_dtype(dtype)?;
        let through_f32 = |function: &dyn Fn(&Tensor) -> Result<Tensor>| {
            assert_eq!(function(&x)?.digest()?, function(&x.to_dtype(DType::F32)?)?.to_dtype(dtype)?.digest()?);
            Outcome::Ok(())
        };
        for number in [0.3, 0.01, 1e-8, 1e5] {
            through_f32(&|x| x.leaky_relu(number)).and(through_f32(&|x| x.elu(number)))?;
        }
        through_f32(&|x| x.atan2(131_072))?;
    }
    Ok(())
}

fn empty_inputs_cost_nothing(device: &Device) -> Outcome {
    let empty = |shape: &[usize]| Tensor::zeros(shape, DType::F32, device);
    assert_eq!(nn::conv1d(&empty(&[1 << 60, 0, 1])?, &empty(&[0, 0, 1])?, None, ConvOptions::new())?.numel(), 0);
    let options = PoolOptions::new().padding(1).count_include_pad(false);
    assert_eq!(nn::avg_pool2d(&empty(&[0, 1, 1 << 20, 1 << 20])?, 3, options)?.numel(), 0);
    assert_eq!(nn::pad(&empty(&[0, 3])?, [1i64 << 40, 0], PadMode::Replicate)?.shape(), [0, 3 + (1 << 40)]);
    let (none, table) = (Tensor::zeros([1i64 << 60, 0], DType::I64, device)?, empty(&[1, 1])?.expand([1i64 << 60, 1])?);
    assert_eq!(nn::embedding(&none, &table)?.shape(), [1 << 60, 0, 1]);
    assert_eq!(empty(&[0, 1 << 40])?.diff(1i64 << 39, 1)?.shape(), [0, 1 << 39]);
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let (x, image) = (normal([2, 3], 1, device)?, normal([1, 2, 3, 3], 1, device)?);
    refused(nn::linear(&x, &x.t()?, None), Kind::Shape, "linear", "[2, 3] and [3, 2]");
    refused(nn::linear(&x, &x, &x), Kind::Shape, "linear", "the bias has shape [2, 3]");
    refused(nn::linear(&x, &x.to_dtype(DType::F64)?, None), Kind::DType, "linear", "the weight is f64");
    refused(x.matmul(&x.t()?.to_dtype(DType::F16)?), Kind::DType, "matmul", "out_dtype");
    refused(nn::embedding(&vector(&[2], device)?, &x), Kind::Index, "embedding", "index 2");
    refused(nn::layer_norm(&x, 2, None, None, 1e-5), Kind::Shape, "layer_norm", "[2]");
    refused(nn::dropout(&x, 1.5, &mut Generator::new(1)), Kind::Argument, "dropout", "1.5");
    refused(
        nn::cross_entropy(&x, &vector(&[0, 3], device)?, CrossEntropyOptions::new()),
        Kind::Index,
        "cross_entropy",
        "index 3",
    );
    refused(
        nn::conv2d(&image, &image, None, ConvOptions::new().stride(0)),
        Kind::Argument,
        "conv2d",
        "the stride is [0]",
    );
    refused(nn::conv2d(&image, &image, None, ConvOptions::new().groups(2)), Kind::Shape, "conv2d", "2 groups");
    refused(nn::max_pool2d(&image, 4, PoolOptions::new()), Kind::Shape, "max_pool2d", "covers 4");
    refused(nn::pad(&x, [3, 0], PadMode::Reflect), Kind::Argument, "pad", "too short");
    let (name, ranges) = ("scaled_dot_product_attention", [0..1, 2..4]);
    let heads = image.select(0, 0)?;
    refused(
        nn::scaled_dot_product_attention(&heads, &heads, &heads, AttentionOptions::new().key_ranges(&ranges)),
        Kind::Index,
        name,
        "2..4",
    );
    Ok(())
}
