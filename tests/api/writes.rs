//! Tests of writes through views.

use lockstride::{DType, Device, ErrorKind as Kind, Tensor, f16};

use crate::{
    Outcome,
    errors::refused,
    support::{Sample, assert_same_bits, gather, random_values, vector},
};

crate::tests![
    neighbours_are_untouched,
    overlapping_sources_are_read_first,
    fill_takes_any_view,
    a_refused_write_changes_nothing,
    in_place_forms
];

fn neighbours_are_untouched(device: &Device) -> Outcome {
    fn check<T: Sample>(device: &Device) -> Outcome {
        let (mut want, positions) = (random_values::<T>(19, 1), Vec::from_iter(0..19));
        let x = vector(&want, device)?;
        let mut values = random_values::<T>(1000, 2).into_iter();
        for (start, end) in
            (0..9).flat_map(|start| (start + 1..=19).step_by(1 + start % 2).map(move |end| (start, end)))
        {
            for step in [1, 2] {
                let (view, value) = (x.slice(0, start, end, step)?, values.next().unwrap());
                view.fill_(value)?;
                gather(&positions, &view).into_iter().for_each(|at| want[at] = value);
                assert_same_bits(&x.to_vec()?, &want, &view);
            }
        }
        Ok(())
    }
    check::<u8>(device)?;
    check::<f16>(device)?;

    // Many threads share each word here, reading some of its bytes while they write others.
    let before = random_values::<u8>(30_000, 3);
    let x = vector(&before, device)?.view([-1, 3])?;
    x.select(1, 0)?.add_(x.select(1, 2)?)?;
    let want: Vec<_> = before.chunks(3).flat_map(|row| [row[0].wrapping_add(row[2]), row[1], row[2]]).collect();
    assert_same_bits(&x.to_vec()?, &want, "columns");
    Ok(())
}

fn overlapping_sources_are_read_first(device: &Device) -> Outcome {
    let x = Tensor::arange(10_000, DType::I32, device)?.view([100, 100])?;
    x.add_(x.transpose(0, 1)?)?;
    assert!(x.to_vec::<i32>()?.into_iter().eq((0..10_000).map(|at| (at / 100 + at % 100) * 101)));
    x.sub_(x.select(0, 0)?)?;
    assert!(x.to_vec::<i32>()?.into_iter().eq((0..10_000).map(|at| at / 100 * 101)));

    let x = Tensor::arange(1 << 20, DType::I32, device)?;
    x.slice(0, 1, None, 1)?.copy_(&x.slice(0, None, -1, 1)?)?;
    assert!(x.to_vec::<i32>()?.into_iter().eq([0].into_iter().chain(0..(1 << 20) - 1)));
    Ok(())
}

fn fill_takes_any_view(device: &Device) -> Outcome {
    let x = Tensor::zeros(40, DType::U8, device)?;
    for view in [
        x.narrow(0, 3, 30)?.unfold(0, 7, 2)?,
        x.select(0, 5)?.expand([1u64 << 40])?,
        x.as_strided([4, 3, 2], [2, 3, 20], 1)?,
    ] {
        x.fill_(0)?;
        view.fill_(9)?;
        let mut want = [0u8; 40];
        let sample = if view.numel() > 1000 { view.narrow(0, 0, 1)? } else { view };
        gather(&Vec::from_iter(0..40), &sample).into_iter().for_each(|at: usize| want[at] = 9);
        assert_eq!(x.to_vec::<u8>()?, want, "{sample:?}");
    }
    // 60^6 indices, which share 36,640 positions.
    let x = Tensor::zeros(40_000, DType::U8, device)?;
    x.as_strided([60; 6], [101, 102, 103, 104, 105, 106], 0)?.fill_(1)?;
    assert_eq!(x.slice(0, 100, 108, 1)?.to_vec::<u8>()?, [0, 1, 1, 1, 1, 1, 1, 0]);
    Ok(())
}

fn a_refused_write_changes_nothing(device: &Device) -> Outcome {
    let x = Tensor::arange(12, DType::I32, device)?;
    refused(x.expand([2, 12])?.add_(1), Kind::Overlap, "add_", "strides [0, 1]");
    refused(x.unfold(0, 3, 2)?.masked_fill_(true, 0), Kind::Overlap, "masked_fill_", "share an element");
    refused(x.add_(x.expand([2, 12])?), Kind::Shape, "add_", "[2, 12] do not fit a destination of shape [12]");
    refused(x.copy_(&x.to_dtype(DType::F32)?), Kind::DType, "copy_", "the source is f32 and the destination i32");
    refused(x.div_(2), Kind::DType, "div_", "floats");
    refused(x.fill_(0.5), Kind::DType, "fill_", "0.5");
    refused(x.fill_(&x), Kind::Argument, "fill_", "`assign`");
    assert!(x.to_vec::<i32>()?.into_iter().eq(0..12));
    // These strides interleave, yet no two indices meet.
    x.as_strided([3, 2], [2, 3], 0)?.add_(100)?;
    assert_eq!(x.to_vec::<i32>()?[..9], [100, 1, 102, 103, 104, 105, 6, 107, 8]);
    Ok(())
}

fn in_place_forms(device: &Device) -> Outcome {
    let x = Tensor::arange(6, DType::F64, device)?.view([2, 3])?;
    let reversed = x.transpose(0, 1)?.slice(0, None, None, -1)?;
    reversed.mul_(vector(&[1f64, 10.], device)?)?;
    reversed.narrow(0, 0, 1)?.div_(4)?;
    x.masked_fill_(x.expr().eq(30), -1)?;
    x.narrow(1, 3, 0)?.add_(1)?;
    assert_eq!(x.to_vec::<f64>()?, [0., 1., 0.5, -1., 40., 12.5]);
    Ok(())
}
