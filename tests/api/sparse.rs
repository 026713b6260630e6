//! Tests of building sparse tensors.

use lockstride::{Device, SparseTensor, Tensor};

use crate::{
    Outcome,
    common::Random,
    support::{Coo, Sample, assert_same_bits, sparse_sum},
};

crate::tests![
    entries_are_sorted_and_summed,
    duplicates_follow_the_written_order,
    huge_shapes_cost_nothing,
    any_two_dimensions_transpose
];

fn entries_are_sorted_and_summed(device: &Device) -> Outcome {
    let indices = Tensor::from_slice(&[2i32, 0, 2, 1, 0, 1, 0, 1], [2, 4], device)?;
    let matrix = SparseTensor::from_coo(&indices, &Tensor::from_slice(&[1f32, -0., -1., 4.], 4, device)?, [3, 2])?;
    assert_eq!(matrix.indices()?.to_vec::<i64>()?, [0, 1, 2, 1, 1, 0]);
    assert_same_bits(&matrix.values()?.to_vec()?, &[-0f32, 4., 0.], "stored zeros stay");

    let transposed = matrix.transpose(0, 1)?;
    assert_eq!((transposed.shape(), transposed.nnz()), (&[2, 3][..], 3));
    assert_eq!(transposed.indices()?.to_vec::<i64>()?, [0, 1, 1, 2, 0, 1]);
    assert_same_bits(&transposed.values()?.to_vec()?, &[0f32, -0., 4.], "transposed");
    Ok(())
}

fn duplicates_follow_the_written_order(device: &Device) -> Outcome {
    let mut random = Random(7);
    let coo = Coo {
        shape: [1, 2, 2],
        entries: (0..200_000).map(|at| ([0, 1 - at % 2, 1], f32::random(&mut random))).collect(),
    };
    let sum_of =
        |row| sparse_sum(&coo.entries.iter().filter(|(at, _)| at[1] == row).map(|entry| entry.1).collect::<Vec<_>>());
    assert_same_bits(&coo.upload(device)?.values()?.to_vec()?, &[sum_of(0), sum_of(1)], "duplicates");
    Ok(())
}

fn huge_shapes_cost_nothing(device: &Device) -> Outcome {
    let values = Tensor::from_slice(&[3f64, 1., 2.], 3, device)?;
    // The second entry's linear index is 2^32 in the first shape, and 2^64 in the second.
    for (size, [row, column]) in [(100_000, [42_949, 67_296]), (1i64 << 62, [4, 0])] {
        let indices = Tensor::from_slice(&[size - 1, 0, row, size - 1, 0, column], [2, 3], device)?;
        let matrix = SparseTensor::from_coo(&indices, &values, [size, size])?;
        assert_eq!(matrix.indices()?.to_vec::<i64>()?, [0, row, size - 1, 0, column, size - 1]);
        assert_eq!(matrix.values()?.to_vec::<f64>()?, [1., 2., 3.]);
    }
    Ok(())
}

fn any_two_dimensions_transpose(device: &Device) -> Outcome {
    let mut random = Random(8);
    let mut coo = Coo::<f32>::with_rows([20, 20, 20], &mut random, |row| row % 21);
    let mut sparse = coo.upload(device)?;
    let dense: Vec<_> = (0..400).map(|_| f32::random(&mut random)).collect();
    for (a, b) in [(0, 1), (1, 2), (0, 1), (1, 2), (0, 1), (0, 2)] {
        sparse = sparse.transpose(a, b)?;
        coo.entries.iter_mut().for_each(|(at, _)| at.swap(a, b));
        let out = sparse.bmm(&Tensor::from_slice(&dense, [20, 20, 1], device)?)?;
        assert_same_bits(&out.to_vec()?, &coo.times(&dense, 1), (a, b));
    }
    Ok(())
}
