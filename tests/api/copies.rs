//! Tests that reading and copying a view preserves every bit.

use lockstride::{DType, Device, Result, Tensor, f16};

use crate::{
    Outcome,
    common::Random,
    support::{Sample, assert_same_bits, each_dtype, gather},
};

crate::tests![
    random_views,
    transposes_around_tile_edges,
    rows_at_every_misalignment,
    rank_eight,
    only_what_must_copy_does,
    copy_keeps_the_order_of_dimensions,
    constructors,
    empty_tensors,
];

pub const ON_THE_CPU: &[crate::Test] =
    &[("api::copies::results_that_go_past_the_cache", results_that_go_past_the_cache)];

/// Checks each view that `views` takes of a tensor of arbitrary bits, NaN payloads and subnormals included.
fn check<T: Sample>(
    device: &Device,
    shape: &[usize],
    views: &mut dyn FnMut(&Tensor) -> Result<Vec<Tensor>>,
) -> Outcome {
    let mut random = Random(1);
    let storage: Vec<_> = (0..shape.iter().product()).map(|_| T::from_bits(random.bits())).collect();
    for view in views(&Tensor::from_slice(&storage, shape, device)?)? {
        let want = gather(&storage, &view);
        assert_same_bits(&view.to_vec()?, &want, &view);
        assert_same_bits(&view.copy()?.to_vec()?, &want, ("copy of", &view));
    }
    Ok(())
}

fn random_views(device: &Device) -> Outcome {
    let mut random = Random(2);
    let mut views = |base: &Tensor| {
        let mut views = Vec::new();
        for _ in 0..40 {
            let mut view = base.alias();
            for _ in 0..4 {
                let [a, b, c] = [(); 3].map(|()| random.below(7) as i64 - 3);
                let next = match random.below(7) {
                    0 | 1 => view.transpose(a, b),
                    2 => view.slice(a, None, None, b),
                    3 => view.slice(a, b, None, 1),
                    4 => view.unfold(a, b, c),
                    5 => view.diagonal(a, b, c),
                    _ => view.select(a, b).and_then(|part| part.unsqueeze(a)?.expand(view.shape())),
                };
                view = next.unwrap_or(view);
            }
            views.push(view);
        }
        Ok(views)
    };
    check::<u8>(device, &[4, 9, 20], &mut views)?;
    check::<f16>(device, &[4, 9, 20], &mut views)?;
    each_dtype!(check(device, &[4, 9, 20], &mut views))
}

fn transposes_around_tile_edges(device: &Device) -> Outcome {
    let mut views = |base: &Tensor| {
        Ok(vec![base.permute([0, 2, 1])?, base.permute([1, 2, 0])?, base.slice(2, None, None, -1)?.permute([2, 0, 1])?])
    };
    for shape in [[27, 31, 31], [1, 32, 64], [2, 33, 65], [3, 7, 130], [2, 129, 8], [1, 300, 257], [1, 3, 5000]] {
        check::<f32>(device, &shape, &mut views)?;
        check::<f64>(device, &shape, &mut views)?;
        check::<u8>(device, &shape, &mut views)?;
    }
    Ok(())
}

fn rows_at_every_misalignment(device: &Device) -> Outcome {
    let mut views = |base: &Tensor| {
        let mut views = vec![base.narrow(0, 0, 70_003)?, base.select(0, 4)?];
        for offset in 0..4 {
            for (length, stride) in [(8, 12), (8, 13), (8, 14), (6, 12), (7, 12)] {
                views.push(base.as_strided([3, length], [stride, 1], offset)?);
            }
        }
        Ok(views)
    };
    check::<u8>(device, &[70_004], &mut views)?;
    check::<f16>(device, &[70_004], &mut views)?;
    check::<f32>(device, &[70_004], &mut views)?;
    check::<i64>(device, &[70_004], &mut views)
}

fn rank_eight(device: &Device) -> Outcome {
    let mut views =
        |base: &Tensor| Ok(vec![base.permute([7, 6, 5, 4, 3, 2, 1, 0])?, base.permute([1, 3, 5, 7, 0, 2, 4, 6])?]);
    check::<i32>(device, &[9, 2, 3, 2, 2, 3, 2, 8], &mut views)
}

fn only_what_must_copy_does(device: &Device) -> Outcome {
    let x = Tensor::arange(48, DType::F32, device)?.view([2, 4, 6])?;
    let left = x.narrow(2, 0, 3)?;
    for view in [left.reshape([8, 3])?, left.flatten(0, 1)?, x.select(0, 1)?.contiguous()?, x.alias()] {
        assert!(view.shares_storage(&x), "{view:?}");
    }
    for copy in [left.reshape(-1)?, left.flatten(1, 2)?, left.contiguous()?, x.copy()?] {
        assert!(!copy.shares_storage(&x) && copy.is_contiguous(), "{copy:?}");
    }
    let column = Tensor::zeros([1, 2], DType::F32, device)?.transpose(0, 1)?;
    assert!(column.contiguous()?.shares_storage(&column));
    Ok(())
}

fn copy_keeps_the_order_of_dimensions(device: &Device) -> Outcome {
    let x = Tensor::zeros([4, 5, 6], DType::F64, device)?;
    assert_eq!(x.permute([2, 0, 1])?.copy()?.strides(), [1, 30, 6]);
    assert_eq!(x.slice(2, None, None, -2)?.transpose(0, 2)?.copy()?.strides(), [1, 3, 15]);
    assert_eq!(x.select(0, 0)?.expand([2, 5, 6])?.copy()?.strides(), [30, 6, 1]);
    Ok(())
}

fn constructors(device: &Device) -> Outcome {
    assert_eq!(Tensor::arange(4, DType::F64, device)?.to_vec::<f64>()?, [0., 1., 2., 3.]);
    assert_eq!(Tensor::ones([3, 347], DType::I32, device)?.to_vec::<i32>()?, [1; 1041]);
    assert_same_bits(&Tensor::full(5, -0f32, device)?.to_vec()?, &[-0f32; 5], "full");
    assert_eq!(Tensor::arange(3, DType::Bool, device)?.to_vec::<bool>()?, [false, true, true]);
    assert_eq!(Tensor::full(2, f32::from_bits(0xffc1_2345), device)?.to_vec::<f32>()?[1].to_bits(), 0xffc1_2345);
    let scalar = Tensor::full((), i64::MIN, device)?;
    assert_eq!((scalar.rank(), scalar.to_vec::<i64>()?), (0, vec![i64::MIN]));
    Ok(())
}

fn empty_tensors(device: &Device) -> Outcome {
    let none = Tensor::zeros([2, 1, 1, 0], DType::F32, device)?;
    let past_the_end = Tensor::zeros([3, 3], DType::F32, device)?.slice(0, 3, None, 1)?.slice(1, 3, None, 1)?;
    for empty in [none.transpose(0, 3)?, none.view([0, 7])?, none.expand([2, 5, 1, 0])?.copy()?, past_the_end] {
        assert!(empty.is_contiguous() && empty.to_vec::<f32>()?.is_empty(), "{empty:?}");
    }
    Ok(())
}

/// From 24 MiB on, the CPU writes whole cache lines with other instructions. These rows start and end inside lines.
fn results_that_go_past_the_cache(device: &Device) -> Outcome {
    const SIDE: usize = 2531;
    let x = Tensor::arange(SIDE * SIDE, DType::I32, device)?.view([SIDE, SIDE])?;
    let padded = Tensor::full([SIDE, SIDE + 2], -1, device)?.to_dtype(DType::I32)?;
    let holds = |found: Tensor, want: &dyn Fn(usize, usize) -> usize| -> Outcome {
        let wrong = (0..).zip(found.to_vec::<i32>()?).find(|&(at, found)| found as usize != want(at / SIDE, at % SIDE));
        assert_eq!(wrong, None);
        Ok(())
    };
    holds(x.add(1)?, &|row, column| row * SIDE + column + 1)?;
    holds(x.t()?.contiguous()?, &|row, column| column * SIDE + row)?;
    padded.narrow(1, 1, SIDE)?.assign(&x + x.select(0, 0)?)?;
    holds(padded.narrow(1, 1, SIDE)?, &|row, column| row * SIDE + 2 * column)?;
    assert_eq!(padded.slice(1, 0, None, SIDE + 1)?.to_vec::<i32>()?, [-1; 2 * SIDE]);
    Ok(())
}
