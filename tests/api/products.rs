//! Tests that sparse × dense follows the summation order of `docs/numerics.md`, with every kernel and layout.

use lockstride::{DType, Device, Result, SparseTensor, Tensor};

use crate::{
    Outcome,
    common::Random,
    support::{Coo, Float, Sample, assert_same_bits, each_dtype, gather},
};

crate::tests![
    group_sums_with_a_misaligned_batch,
    row_lengths_around_every_block_edge,
    every_number_of_columns,
    every_dense_layout,
    unequal_and_empty_batches,
    one_row_of_a_million_entries,
    more_batches_than_one_grid_axis,
    absent_entries_ignore_nan,
    special_values,
    products_are_not_fused,
    terms_that_become_subnormal,
    matmul_takes_vectors_and_broadcasts,
];

type Arrange = fn(&Tensor, [usize; 3]) -> Result<Tensor>;

const PACKED: Arrange = |flat, [b, k, n]| flat.as_strided([b, k, n], [k * n, n, 1], 0);

/// Multiplies by a dense operand that `arrange` cuts out of random elements, `spare` times as many as it needs.
fn check<T: Sample>(
    device: &Device,
    coo: &Coo<T>,
    sparse: &SparseTensor,
    columns: usize,
    arrange: Arrange,
    spare: usize,
) -> Outcome {
    let shape = [coo.shape[0], coo.shape[2], columns];
    let mut random = Random(3);
    let storage: Vec<_> = (0..shape.iter().product::<usize>() * spare).map(|_| T::random(&mut random)).collect();
    let dense = arrange(&Tensor::from_slice(&storage, storage.len(), device)?, shape)?;
    let out = sparse.bmm(&dense)?;
    assert!(out.is_contiguous() && out.shape() == [coo.shape[0], coo.shape[1], columns]);
    assert_same_bits(&out.to_vec()?, &coo.times(&gather(&storage, &dense), columns), (sparse, &dense));
    Ok(())
}

fn check_rows<T: Sample>(
    device: &Device,
    shape: [usize; 3],
    length: &dyn Fn(usize) -> usize,
    columns: &[usize],
) -> Outcome {
    let coo = Coo::<T>::with_rows(shape, &mut Random(4), length);
    let sparse = coo.upload(device)?;
    columns.iter().try_for_each(|&columns| check(device, &coo, &sparse, columns, PACKED, 1))
}

/// With 2,779 rows of f64, the second batch starts 8 bytes off a 16-byte boundary.
fn group_sums_with_a_misaligned_batch(device: &Device) -> Outcome {
    let one_hot = Coo::<f64>::with_rows([3, 2779, 4], &mut Random(5), |_| 1);
    let (coo, sparse) = (one_hot.transposed(), one_hot.upload(device)?.transpose(1, 2)?);
    check(device, &coo, &sparse, 1, PACKED, 1)?;
    check(device, &coo, &sparse, 1, |flat, [b, n, _]| flat.view((n, -1))?.narrow(1, 3, 1)?.expand((b, -1, -1)), 5)
}

fn row_lengths_around_every_block_edge(device: &Device) -> Outcome {
    let lengths = [0, 1, 15, 16, 17, 32, 33, 255, 256, 257, 0, 512, 513, 1023, 1025, 4096, 4097, 2];
    each_dtype!(check_rows(device, [2, 9, 4100], &|row| lengths[row], &[1, 3, 8]))?;
    check_rows::<f32>(device, [1, 3, 65_537], &|row| [65_536, 3, 65_537][row], &[1, 5])
}

fn every_number_of_columns(device: &Device) -> Outcome {
    let columns = [0, 1, 2, 3, 4, 5, 6, 7, 12, 31, 64, 127, 129, 257, 1028];
    check_rows::<f32>(device, [2, 3, 20], &|row| row * 4, &columns)?;
    check_rows::<f64>(device, [2, 3, 20], &|row| row * 4, &columns)
}

fn every_dense_layout(device: &Device) -> Outcome {
    fn layouts<T: Sample>(device: &Device) -> Outcome {
        let arrangements: [Arrange; 9] = [
            |flat, [b, k, n]| flat.as_strided([b, k, n], [k * n, n, 1], 1),
            |flat, [b, k, n]| flat.as_strided([b, k, n], [k * n + 1, n, 1], 0),
            |flat, [b, k, n]| flat.as_strided([b, k, n], [2 * k * n, n + 1, 1], 0),
            |flat, [b, k, n]| flat.as_strided([b, k, n], [k * n, 1, k], 0),
            |flat, [b, k, n]| flat.as_strided([b, k, n], [0, 2 * n, 2], 3),
            |flat, [b, k, n]| flat.as_strided([b, k, n], [n, 0, 1], 4),
            |flat, [b, k, n]| flat.as_strided([b, k, n], [1, b, 0], 70),
            |flat, shape| PACKED(flat, shape)?.slice(0, None, None, -1)?.slice(1, None, None, -1),
            |flat, shape| PACKED(flat, shape)?.slice(2, None, None, -1),
        ];
        let coo = Coo::<T>::with_rows([3, 7, 41], &mut Random(6), |row| row * 5 % 37);
        let sparse = coo.upload(device)?;
        for arrange in arrangements {
            [1, 2, 8].into_iter().try_for_each(|columns| check(device, &coo, &sparse, columns, arrange, 3))?;
        }
        Ok(())
    }
    each_dtype!(layouts(device))
}

fn unequal_and_empty_batches(device: &Device) -> Outcome {
    for counts in [[0, 2, 2], [3, 0, 2], [2, 2, 0], [0, 0, 0]] {
        // Leaves NaN behind in memory that the product may be given.
        drop(Tensor::full([3, 4, 8], f32::NAN, device)?);
        check_rows::<f32>(device, [3, 4, 5], &|row| if row % 4 == 1 { counts[row / 4] } else { 0 }, &[8, 1])?;
    }
    [[0, 3, 3], [2, 0, 3], [3, 2, 0]]
        .into_iter()
        .try_for_each(|shape| check_rows::<f64>(device, shape, &|_| 1, &[1, 3, 8]))
}

/// Debian's lavapipe silently ends a shader's loops after 65,535 iterations.
fn one_row_of_a_million_entries(device: &Device) -> Outcome {
    check_rows::<f64>(device, [1, 1, 1_000_000], &|_| 1_000_000, &[1])
}

fn more_batches_than_one_grid_axis(device: &Device) -> Outcome {
    check_rows::<f32>(device, [65_536, 3, 4], &|row| row % 5 / 2, &[1])
}

fn row_times<T: Sample>(device: &Device, row: &[(usize, T)], column: &[T]) -> Result<T> {
    let coo =
        Coo { shape: [1, 1, column.len()], entries: row.iter().map(|&(at, value)| ([0, 0, at], value)).collect() };
    let (sparse, column) = (coo.upload(device)?, Tensor::from_slice(column, [1, column.len(), 1], device)?);
    // One column and many take different kernels.
    let many = sparse.bmm(&column.expand([1, -1, 8])?.contiguous()?)?.to_vec::<T>()?;
    assert_same_bits(&many, &[sparse.bmm(&column)?.to_vec()?[0]; 8], row);
    Ok(many[0])
}

fn absent_entries_ignore_nan(device: &Device) -> Outcome {
    assert_eq!(row_times(device, &[(1, 2f32)], &[f32::NAN, 3., f32::INFINITY])?, 6.);
    assert_eq!(row_times(device, &[], &[f64::NAN])?.to_bits(), 0);
    Ok(())
}

fn special_values(device: &Device) -> Outcome {
    assert_eq!(row_times(device, &[(0, 0f32)], &[f32::INFINITY])?.to_bits(), 0x7fc0_0000);
    assert_eq!(row_times(device, &[(0, 1f32)], &[f32::from_bits(0xffc1_2345)])?.to_bits(), 0x7fc0_0000);
    assert_eq!(row_times(device, &[(0, 1f64), (1, -1.)], &[f64::INFINITY; 2])?.to_bits(), 0x7ff8_0000_0000_0000);
    assert_eq!(row_times(device, &[(0, f64::MAX)], &[-2.])?, f64::NEG_INFINITY);
    assert_eq!(row_times(device, &[(0, -0f32)], &[1.])?.to_bits(), 0, "sums start from +0");
    assert_eq!(row_times(device, &[(0, 1e8f32), (1, 1.), (2, -1e8)], &[1.; 3])?, 0.);
    assert_eq!(row_times(device, &[(0, f32::MIN_POSITIVE)], &[0.5])?.to_bits(), 0x0040_0000);
    assert_eq!(row_times(device, &[(0, f64::from_bits(3)), (1, 0.5)], &[1., f64::from_bits(5)])?.to_bits(), 5);
    assert_eq!(row_times(device, &[(0, i64::MAX), (1, -3)], &[2, 1 << 40])?, -2 - (3 << 40));
    Ok(())
}

/// `(1 + e)(1 - e)` rounds to 1, so adding it to -1 gives 0. A fused multiply-add gives `-e²`.
fn products_are_not_fused(device: &Device) -> Outcome {
    assert_eq!(row_times(device, &[(0, -1f32), (1, 1. + f32::EPSILON)], &[1., 1. - f32::EPSILON])?, 0.);
    assert_eq!(row_times(device, &[(0, -1f64), (1, 1. + f64::EPSILON)], &[1., 1. - f64::EPSILON])?, 0.);
    Ok(())
}

fn terms_that_become_subnormal(device: &Device) -> Outcome {
    fn scaled<T: Float>(device: &Device, scale: f64) -> Outcome {
        let mut coo = Coo::<T>::with_rows([2, 20, 600], &mut Random(10), |row| row * row / 3);
        coo.entries.iter_mut().for_each(|(_, value)| *value = T::nearest(value.exact() * scale));
        [1, 8].into_iter().try_for_each(|columns| check(device, &coo, &coo.upload(device)?, columns, PACKED, 1))
    }
    scaled::<f32>(device, 1e-41)?;
    scaled::<f64>(device, 1e-311)
}

fn matmul_takes_vectors_and_broadcasts(device: &Device) -> Outcome {
    let indices = Tensor::from_slice(&[0i32, 1, 1, 0, 2, 1], [3, 2], device)?;
    let values = Tensor::from_slice(&[2i64, 3], 2, device)?;
    let batch = SparseTensor::from_coo(&indices, &values, [2, 2, 3])?;
    let matrix = SparseTensor::from_coo(&indices.narrow(0, 1, 2)?, &values, [2, 3])?;
    let dense = Tensor::arange(6, DType::I64, device)?.view([3, 2])?;
    for (sparse, dense, shape, want) in [
        (&matrix, dense.alias(), &[2, 2][..], &[6, 9, 8, 10][..]),
        (&matrix, dense.select(1, 1)?, &[2], &[9, 10]),
        (&matrix, dense.unsqueeze(0)?, &[1, 2, 2], &[6, 9, 8, 10]),
        (&batch, dense.select(1, 0)?, &[2, 2], &[0, 8, 6, 0]),
        (&batch, dense.unsqueeze(0)?, &[2, 2, 2], &[0, 0, 8, 10, 6, 9, 0, 0]),
    ] {
        let out = sparse.matmul(&dense)?;
        assert_eq!((out.shape(), &out.to_vec::<i64>()?[..]), (shape, want));
    }
    Ok(())
}
