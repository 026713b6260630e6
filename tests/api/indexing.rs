//! Tests sorting, indexing and joining against the standard library.

use std::cmp::Ordering;

use lockstride::{Backend, DType, Device, ErrorKind as Kind, PreparedIndex, Tensor, bf16, f16};

use crate::{
    Outcome,
    common::Random,
    errors::refused,
    support::{Sample, assert_same_bits, random_values, sparse_sum, special_values, vector},
};

crate::tests![
    sorts_are_stable_and_keep_bits,
    unique_finds_values_places_and_counts,
    nonzero_is_row_major,
    selections_follow_their_indices,
    index_add_follows_the_written_order,
    prepared_indices_add_the_same_bits,
    joins_and_repeats,
    scalars_and_empty_tensors,
    refusals,
];

/// NaN is above everything, and equal to itself.
fn compare<T: Sample>(a: &T, b: &T) -> Ordering {
    a.partial_cmp(b).unwrap_or_else(|| a.partial_cmp(a).is_none().cmp(&b.partial_cmp(b).is_none()))
}

/// Any bits, with many ties and with the `special` values among them.
fn awkward<T: Sample>(len: usize, special: &[T]) -> Vec<T> {
    let mut random = Random(len as u64);
    let one = |_| match random.below(3) {
        0 => special[random.below(special.len())],
        1 => T::from_bits(random.below(4) as u64),
        _ => T::from_bits(random.bits()),
    };
    (0..len).map(one).collect()
}

macro_rules! each_kind {
    ($test:ident($device:expr)) => {{
        $test::<f32>($device, &special_values())?;
        $test::<f64>($device, &special_values())?;
        $test::<f16>($device, &special_values())?;
        $test::<bf16>($device, &special_values())?;
        $test::<u8>($device, &[0, 127, 128, 255])?;
        $test::<i32>($device, &[i32::MIN, -1, i32::MAX])?;
        $test::<i64>($device, &[i64::MIN, -1, i64::MAX])
    }};
}

fn lengths(device: &Device) -> Vec<usize> {
    [1, 2, 32, 33, 700].into_iter().chain((device.backend() == Backend::Cpu).then_some(70_001)).collect()
}

fn sorts_are_stable_and_keep_bits(device: &Device) -> Outcome {
    fn check<T: Sample>(device: &Device, special: &[T]) -> Outcome {
        for (len, descending) in lengths(device).into_iter().flat_map(|len| [(len, false), (len, true)]) {
            let data = awkward(3 * len, special);
            let (values, indices) = Tensor::from_slice(&data, [len, 3], device)?.sort(0, descending)?;
            for column in 0..3 {
                let (mut order, at) = (Vec::from_iter(0..len as i64), |&row: &i64| data[row as usize * 3 + column]);
                order.sort_by(|a, b| if descending { compare(&at(b), &at(a)) } else { compare(&at(a), &at(b)) });
                assert_same_bits(&indices.select(1, column)?.to_vec()?, &order, (T::DTYPE, len, descending));
                assert_same_bits(&values.select(1, column)?.to_vec()?, &Vec::from_iter(order.iter().map(at)), len);
            }
        }
        Ok(())
    }
    let flags = vector(&[true, false, true, false].repeat(10), device)?;
    assert_eq!(flags.argsort(0, true)?.to_vec::<i64>()?[18..22], [36, 38, 1, 3]);
    each_kind!(check(device))
}

fn unique_finds_values_places_and_counts(device: &Device) -> Outcome {
    fn check<T: Sample>(device: &Device, special: &[T]) -> Outcome {
        // The second kind differs in a few middle bits alone.
        let narrow =
            |len| (0..len).map(|at| T::from_bits(0x41 + ((at as u64 * 7 % 5) << (4 * size_of::<T>())))).collect();
        for data in lengths(device).into_iter().flat_map(|len| [awkward(2 * len, special), narrow(2 * len)]) {
            let len = data.len() / 2;
            let stored: Vec<_> = (0..2 * len).map(|at| data[at % len * 2 + at / len]).collect();
            let x = Tensor::from_slice(&stored, [2, len], device)?.transpose(0, 1)?;
            let mut order = Vec::from_iter(0..data.len());
            order.sort_by(|&a, &b| compare(&data[a], &data[b]));
            let runs: Vec<_> = order.chunk_by(|&a, &b| data[a] == data[b]).collect();
            let mut inverse = vec![0; data.len()];
            (0..).zip(&runs).for_each(|(number, run)| run.iter().for_each(|&at| inverse[at] = number));

            let (found, values) = (x.unique_all()?, Vec::from_iter(runs.iter().map(|run| data[run[0]])));
            assert_same_bits(&found.values.to_vec()?, &values, T::DTYPE);
            assert_same_bits(&x.unique()?.to_vec()?, &values, T::DTYPE);
            assert_eq!(found.indices.to_vec::<i64>()?, Vec::from_iter(runs.iter().map(|run| run[0] as i64)));
            assert_eq!(found.counts.to_vec::<i64>()?, Vec::from_iter(runs.iter().map(|run| run.len() as i64)));
            assert_eq!((found.inverse.shape(), found.inverse.to_vec::<i64>()?), (x.shape(), inverse));
        }
        Ok(())
    }
    each_kind!(check(device))
}

fn nonzero_is_row_major(device: &Device) -> Outcome {
    let data: Vec<_> = (0..7 * 1025 * 3).map(|at| [0., f32::NAN, -0., 1e-45, 0.][at * at % 13 % 5]).collect();
    let x = Tensor::from_slice(&data, [7, 1025, 3], device)?.permute([2, 0, 1])?;
    let places = (0..3).flat_map(|c| (0..7).flat_map(move |a| (0..1025).map(move |b| [c, a, b])));
    let want: Vec<_> = places.filter(|[c, a, b]| data[((a * 1025 + b) * 3 + c) as usize] != 0.).flatten().collect();
    assert_eq!(x.nonzero()?.to_vec::<i64>()?, want);
    Ok(())
}

fn selections_follow_their_indices(device: &Device) -> Outcome {
    // Element [a, b, c] is 20 a + 5 b + c.
    let x = Tensor::arange(60, DType::U8, device)?.view([3, 4, 5])?;
    let backwards =
        x.slice(1, None, None, -1)?.index_select(-2, &vector(&[3i64, 9, 0, 9, 3], device)?.slice(0, 0, None, 2)?)?;
    assert_eq!(
        (backwards.shape(), backwards.select(2, 1)?.to_vec::<u8>()?),
        (&[3, 3, 5][..], vec![1, 16, 1, 21, 36, 21, 41, 56, 41])
    );
    let index = Tensor::from_slice(&[4, 0, 0, 1, 2, 3], [2, 1, 3], device)?;
    assert_eq!(x.gather(2, &index)?.to_vec::<u8>()?, [4, 0, 0, 21, 22, 23]);
    assert_eq!(x.transpose(0, 2)?.gather(0, &index)?.to_vec::<u8>()?, [4, 20, 40, 1, 22, 43]);
    Ok(())
}

fn index_add_follows_the_written_order(device: &Device) -> Outcome {
    let (mut random, count) = (Random(3), if device.backend() == Backend::Cpu { 140_000 } else { 1100 });
    let index: Vec<i32> = (0..count).map(|at| if at % 2 == 0 { 5 } else { random.below(4) as i32 }).collect();
    let (source, mut want) = (random_values::<f32>(3 * count, 1), random_values::<f32>(3 * 7, 2));
    want[6] = -0.;
    let x = Tensor::from_slice(&want, [3, 7], device)?;
    x.index_add_(1, &vector(&index, device)?, &Tensor::from_slice(&source, [3, count], device)?)?;
    for (at, element) in want.iter_mut().enumerate() {
        let terms: Vec<_> =
            (0..count).filter(|&i| index[i] as usize == at % 7).map(|i| source[at / 7 * count + i]).collect();
        *element = if terms.is_empty() { *element } else { *element + sparse_sum(&terms) };
    }
    assert_same_bits(&x.to_vec()?, &want, "f32");

    // In f16, 2048 + 1 is 2048.
    let x = Tensor::full(1, f16::from_f32(2048.), device)?;
    x.index_add_(0, &vector(&[0; 4], device)?, &Tensor::ones(4, DType::F16, device)?)?;
    assert_eq!(x.item::<f16>()?.to_f32(), 2052.);
    let x = vector(&[2, 0, 0], device)?;
    x.index_add_(0, &x, &x.slice(0, None, None, -1)?)?;
    assert_eq!(x.to_vec::<i32>()?, [4, 0, 0], "the index and the source are read first");
    Ok(())
}

fn prepared_indices_add_the_same_bits(device: &Device) -> Outcome {
    // Fewer places than indices, with a run of several rounds; more places; and no index.
    for (size, count) in [(3, 900), (50, 9), (4, 0)] {
        let mut random = Random(size as u64);
        let index = vector(&Vec::from_iter((0..count).map(|_| random.below(size - 1) as i64)), device)?;
        let source = Tensor::from_slice(&random_values::<f32>(2 * count, 1), [count, 2], device)?.t()?;
        let [plain, prepared] = [(); 2].map(|()| Tensor::full([2, size], -0f32, device));
        let (plain, prepared, sorted) = (plain?, prepared?, PreparedIndex::new(&index, size)?);
        (0..2).try_for_each(|_| plain.index_add_(1, &index, &source))?;
        index.fill_(-1)?;
        prepared.index_add_prepared_(-1, &sorted, &source)?;
        _ = device.capture(|| prepared.index_add_prepared_(1, &sorted, &source))?;
        assert_same_bits(&prepared.to_vec::<f32>()?, &plain.to_vec()?, "f32");
    }

    let (index, x) = (vector(&[0, 2], device)?, Tensor::zeros(2, DType::F32, device)?);
    refused(PreparedIndex::new(&index, 2), Kind::Index, "PreparedIndex::new", "index 2, at [1]");
    refused(PreparedIndex::new(&x, 2), Kind::DType, "PreparedIndex::new", "f32");
    refused(
        x.index_add_prepared_(0, &PreparedIndex::new(&index, 3)?, &x),
        Kind::Shape,
        "index_add_prepared_",
        "size 3",
    );
    Ok(())
}

fn joins_and_repeats(device: &Device) -> Outcome {
    let x = Tensor::arange(6, DType::I32, device)?.view([2, 3])?;
    let described =
        |result: lockstride::Result<Tensor>| result.and_then(|x| Ok((x.shape().to_vec(), x.to_vec::<i32>()?))).unwrap();
    let (column, none) = (x.narrow(1, 2, 1)?, x.narrow(1, 0, 0)?);
    assert_eq!(described(Tensor::cat(&[&column, &none, &x], -1)), (vec![2, 4], vec![2, 0, 1, 2, 5, 3, 4, 5]));
    assert_eq!(described(Tensor::stack(&[x.select(0, 1)?, x.select(0, 0)?], 1)), (vec![3, 2], vec![3, 0, 4, 1, 5, 2]));
    assert_eq!(described(column.repeat([2, 1, 2])), (vec![2, 2, 2], vec![2, 2, 5, 5, 2, 2, 5, 5]));
    assert_eq!(described(column.repeat_interleave(2, 0)), (vec![4, 1], vec![2, 2, 5, 5]));
    assert_eq!(described(x.repeat_interleave(vector(&[2i64, 0, 1], device)?, 1)), (vec![2, 3], vec![0, 0, 2, 3, 3, 5]));
    assert_eq!(described(column.repeat_interleave(vector(&[2], device)?, 0)), (vec![4, 1], vec![2, 2, 5, 5]));
    assert_eq!(described(x.flip([0, -1])), (vec![2, 3], vec![5, 4, 3, 2, 1, 0]));
    assert_eq!(Tensor::arange(4, DType::I32, device)?.view([1, 2, 1, 2])?.flip(())?.to_vec::<i32>()?, [3, 2, 1, 0]);
    assert_eq!(Tensor::ones([1, 2, 1], DType::I32, device)?.squeeze(())?.shape(), [2]);
    assert!(!x.flip([0; 0])?.shares_storage(&x) && !Tensor::cat(&[&x], 0)?.shares_storage(&x));

    // Twelve loops, which no view has.
    let cube = Tensor::arange(64, DType::I32, device)?.view([2; 6])?.slice(0, None, None, -1)?;
    let want = (0..4096).map(|at| (0..6).map(|dim| (at >> (2 * dim) & 1) << dim).sum::<i32>() ^ 32).collect();
    assert_eq!(described(cube.repeat([2; 6])), (vec![4; 6], want));
    Ok(())
}

fn scalars_and_empty_tensors(device: &Device) -> Outcome {
    let (scalar, zero) = (Tensor::full((), 7f32, device)?, Tensor::full((), 0i64, device)?);
    let (values, indices) = scalar.sort(-1, true)?;
    assert_eq!((values.rank(), values.item::<f32>()?, indices.rank(), indices.item::<i64>()?), (0, 7., 0, 0));
    scalar.index_add_(0, &zero, &scalar)?;
    for same in [scalar.index_select(0, &zero)?, scalar.gather(0, &zero)?, scalar.flip(0)?, scalar.repeat(())?] {
        assert_eq!((same.rank(), same.item::<f32>()?), (0, 14.));
    }
    assert_eq!(
        (scalar.nonzero()?.shape(), zero.nonzero()?.shape(), scalar.unique()?.shape()),
        (&[1, 0][..], &[0, 0][..], &[1][..])
    );

    let (empty, no_index) = (Tensor::zeros([2, 0, 40], DType::F32, device)?, Tensor::zeros(0, DType::I64, device)?);
    empty.index_add_(1, &no_index, &empty)?;
    for dim in 0..3 {
        assert_eq!(empty.sort(dim, false)?.1.shape(), [2, 0, 40]);
    }
    assert_eq!((empty.index_select(0, &zero)?.shape(), empty.nonzero()?.shape()), (&[1, 0, 40][..], &[0, 3][..]));
    assert_eq!((empty.unique_all()?.inverse.shape(), empty.unique()?.shape()), (&[2, 0, 40][..], &[0][..]));
    assert_eq!(
        (empty.repeat([2, 2, 0])?.shape(), empty.repeat_interleave(&no_index, 1)?.shape()),
        (&[4, 0, 0][..], &[2, 0, 40][..])
    );
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let x = Tensor::arange(6, DType::F32, device)?.view([2, 3])?;
    let list = |indices: &[i64]| vector(indices, device).unwrap();
    refused(
        x.index_select(1, &list(&[0, 3, -1])),
        Kind::Index,
        "index_select",
        "index 3, at [1], is outside dimension 1 of shape [2, 3], whose size is 3",
    );
    refused(x.gather(0, &list(&[0, 1 << 32]).view([1, 2])?), Kind::Index, "gather", "index 4294967296, at [0, 1]");
    refused(x.index_add_(0, &list(&[0, -1]), &x), Kind::Index, "index_add_", "index -1");
    assert_eq!(x.to_vec::<f32>()?, [0., 1., 2., 3., 4., 5.], "nothing was written");
    refused(x.narrow(0, 0, 0)?.index_select(0, &list(&[0])), Kind::Index, "index_select", "size is 0");
    refused(x.index_select(0, &x.select(0, 0)?), Kind::DType, "index_select", "i32 or i64, not f32");
    refused(x.index_select(0, &list(&[0]).view([1, 1])?), Kind::Shape, "index_select", "must be a vector");
    refused(x.index_select(2, &list(&[0])), Kind::Dim, "index_select", "dimension 2");
    refused(x.gather(0, &list(&[0; 4]).view([1, 4])?), Kind::Shape, "gather", "no larger");
    refused(x.index_add_(0, &list(&[0]), &x), Kind::Shape, "index_add_", "[1, 3], not [2, 3]");
    refused(x.index_add_(0, &list(&[0, 1]), &x.to_dtype(DType::F64)?), Kind::DType, "index_add_", "f64");
    refused(
        x.select(0, 0)?.expand([2, 3])?.index_add_(0, &list(&[0, 1]), &x),
        Kind::Overlap,
        "index_add_",
        "share an element",
    );

    refused(Tensor::cat(&[] as &[Tensor], 0), Kind::Argument, "cat", "empty");
    refused(Tensor::cat(&[&x, &x.transpose(0, 1)?], 0), Kind::Shape, "cat", "tensor 1 has shape [3, 2]");
    refused(Tensor::stack(&[&x, &x.to_dtype(DType::F16)?], 0), Kind::DType, "stack", "are f32 and f16");
    refused(Tensor::stack(&[&x, &x.select(0, 0)?], 0), Kind::Shape, "stack", "[3]");
    refused(x.repeat([2]), Kind::Argument, "repeat", "each dimension");
    refused(x.repeat([u64::MAX, 1]), Kind::Limit, "repeat", "limit");
    refused(x.repeat_interleave(-1, 0), Kind::Argument, "repeat_interleave", "-1");
    refused(x.repeat_interleave(list(&[1, -2]), 0), Kind::Argument, "repeat_interleave", "-2, at [1]");
    refused(x.repeat_interleave(list(&[1, 2]), 1), Kind::Shape, "repeat_interleave", "3 slices");
    refused(x.repeat_interleave(list(&[1 << 30]), 0), Kind::Limit, "repeat_interleave", "2147483648 slices");
    refused(x.flip([0, -2]), Kind::Dim, "flip", "twice");
    let endless = x.select(0, 0)?.expand((1u64 << 30, 3))?;
    refused(endless.sort(1, false), Kind::Limit, "sort", "3221225472 elements");
    refused(endless.nonzero(), Kind::Limit, "nonzero", "2147483647");
    Ok(())
}
