//! Tests of converting, joining and combining sparse tensors. With small whole numbers, each op must agree with the
//! same op on dense tensors.

use lockstride::{
    Compressed, DType, Device, ErrorKind as Kind, Generator, Result, SparseTensor, Tensor, bf16, copies, f16,
};

use crate::{
    Outcome,
    common::Random,
    errors::refused,
    support::{Coo, Float, assert_same_bits, random_values, sparse_sum, vector},
};

crate::tests![
    formats_go_there_and_back,
    one_hot_takes_only_whole_codes,
    parts_and_wholes,
    arithmetic_is_that_of_dense_tensors,
    products_broadcast_on_either_side,
    narrow_floats_multiply_and_add_in_f32,
    sums_and_samples_follow_the_written_orders,
    printing,
    refusals,
];

/// Whole numbers, of which about half are 0.
fn dense(shape: &[usize], seed: u64, device: &Device) -> Result<Tensor> {
    let drawn = Tensor::randint(-4, 9, shape, DType::I32, &mut Generator::new(seed), device)?;
    drawn.expr().gt(3).where_cond(0, &drawn).to_dtype(DType::F32).eval()
}

/// A tensor, and its sparse twin, which is stored with the dimensions reversed.
fn twins(shape: &[usize], seed: u64, device: &Device) -> Result<(Tensor, SparseTensor)> {
    let (x, reversed) = (dense(shape, seed, device)?, Vec::from_iter((0..shape.len()).rev()));
    let sparse = x.permute(&reversed)?.to_sparse()?.permute(&reversed)?;
    Ok((x, sparse))
}

#[track_caller]
fn agree(got: Result<Tensor>, want: Result<Tensor>) {
    let [got, want] = [got, want].map(|x| x.and_then(|x| Ok((x.shape().to_vec(), x.to_vec::<f32>()?))).unwrap());
    assert_eq!(got, want);
}

fn formats_go_there_and_back(device: &Device) -> Outcome {
    // Batches of 3, 0 and 1 entries.
    let x = Tensor::from_slice(
        &[0f32, 1., 2., 3., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 4., 0.],
        [3, 2, 3],
        device,
    )?;
    let sparse = x.to_sparse()?;
    let lists = |Compressed { pointers, indices, values, .. }| {
        Ok::<_, lockstride::Error>((pointers.to_vec::<i64>()?, indices.to_vec::<i64>()?, values.to_vec::<f32>()?))
    };
    assert_eq!(lists(sparse.to_csr()?)?, (vec![0, 2, 3, 3, 3, 3, 4], vec![1, 2, 0, 1], vec![1., 2., 3., 4.]));
    assert_eq!(lists(sparse.to_csc()?)?, (vec![0, 1, 2, 3, 3, 3, 3, 3, 4, 4], vec![1, 0, 0, 1], vec![3., 1., 2., 4.]));

    for shape in [&[7, 5][..], &[2, 3, 7, 5], &[0, 4], &[2, 4, 0]] {
        let (x, sparse) = twins(shape, 1, device)?;
        agree(sparse.indices()?.to_dtype(DType::F32), x.nonzero()?.transpose(0, 1)?.to_dtype(DType::F32));
        let (rows, columns) = (sparse.to_csr()?, sparse.to_csc()?);
        let coo = SparseTensor::from_coo(&sparse.indices()?.flip(1)?, &sparse.values()?.flip(0)?, shape)?;
        let same = [
            SparseTensor::from_csr(&rows.pointers, &rows.indices, &rows.values, shape)?,
            SparseTensor::from_csc(&columns.pointers, &columns.indices, &columns.values, shape)?,
            coo,
            sparse.coalesce()?,
            sparse,
        ];
        // No write to what a sparse tensor took, or gave, reaches it.
        let parts = [rows, columns].into_iter().flat_map(|form| [form.pointers, form.indices, form.values]);
        parts.chain([same[3].values()?]).try_for_each(|part| part.fill_(9))?;
        same.iter().for_each(|sparse| agree(sparse.to_dense(), Ok(x.alias())));
    }
    let unsorted = SparseTensor::from_csr(
        &vector(&[0, 3], device)?,
        &vector(&[2, 0, 2], device)?,
        &vector(&[1f32, 2., 4.], device)?,
        [1, 3],
    )?;
    assert_eq!((unsorted.nnz(), unsorted.to_dense()?.to_vec::<f32>()?), (2, vec![2., 0., 5.]));
    let flags = SparseTensor::from_coo(
        &vector(&[1, 1, 0, 0], device)?.unsqueeze(0)?,
        &vector(&[true, true, false, false], device)?,
        2,
    )?;
    assert_eq!(flags.values()?.to_vec::<bool>()?, [false, true]);
    Ok(())
}

fn one_hot_takes_only_whole_codes(device: &Device) -> Outcome {
    let codes = Tensor::from_slice(&[2f64, 0., -0., 1., 3., 3.], [3, 2], device)?.transpose(0, 1)?;
    let one_hot = SparseTensor::one_hot(&codes, 4, DType::F32)?;
    agree(one_hot.to_dense(), codes.unsqueeze(2)?.eq(Tensor::arange(4, DType::F64, device)?)?.to_dtype(DType::F32));
    let far = SparseTensor::one_hot(&Tensor::full((), 1i64 << 40, device)?, 1u64 << 41, DType::U8)?;
    assert_eq!((far.indices()?.to_vec::<i64>()?, far.values()?.to_vec::<u8>()?), (vec![1 << 40], vec![1]));
    for (code, shown) in
        [(0.5, "0.5"), (f64::NAN, "NaN"), (-1., "-1.0"), (4., "4.0"), (f64::INFINITY, "inf"), (-1e-300, "-1e-300")]
    {
        codes.select(0, 1)?.select(0, 2)?.fill_(code)?;
        refused(
            SparseTensor::one_hot(&codes, 4, DType::F32),
            Kind::Index,
            "one_hot",
            &format!("code {shown}, at [1, 2]"),
        );
    }
    Ok(())
}

fn parts_and_wholes(device: &Device) -> Outcome {
    let ((x, sparse), empty) = (twins(&[3, 4, 5], 2, device)?, Tensor::zeros([3, 4, 5], DType::F32, device)?);
    for dim in -3..3 {
        agree(sparse.select(dim, -2)?.to_dense(), x.select(dim, -2));
        agree(
            SparseTensor::stack(&[&sparse, &empty.to_sparse()?, &sparse.neg()?], dim)?.to_dense(),
            Tensor::stack(&[&x, &empty, &x.neg()?], dim),
        );
    }
    let blocks = [twins(&[2, 3], 3, device)?, twins(&[0, 2], 4, device)?, twins(&[4, 1], 5, device)?];
    let want = Tensor::zeros([6, 6], DType::F32, device)?;
    want.narrow(0, 0, 2)?.narrow(1, 0, 3)?.copy_(&blocks[0].0)?;
    want.narrow(0, 2, 4)?.narrow(1, 5, 1)?.copy_(&blocks[2].0)?;
    let joined = SparseTensor::block_diag(&blocks.map(|(_, sparse)| sparse))?;
    agree(joined.matmul(&want), want.matmul(&want));

    // Each fits 32 bits, and the two together do not.
    let corner =
        SparseTensor::from_coo(&Tensor::full([2, 1], i32::MAX - 1, device)?, &vector(&[1f32], device)?, [i32::MAX; 2])?;
    assert_eq!(
        SparseTensor::block_diag(&[&corner, &corner])?.indices()?.to_vec::<i64>()?[..2],
        [(1 << 31) - 2, (1 << 32) - 3]
    );
    Ok(())
}

fn arithmetic_is_that_of_dense_tensors(device: &Device) -> Outcome {
    let ((x, a), y) = (twins(&[3, 4, 6], 6, device)?, dense(&[3, 4, 6], 7, device)?);
    let (b, rows) = (y.to_sparse()?, y.narrow(2, 1, 1)?.select(0, 0)?.slice(0, None, None, -1)?);
    agree(a.add(&b)?.to_dense(), x.add(&y));
    agree(a.sub(&b)?.to_dense(), x.sub(&y));
    agree(a.add(&a.mul(2)?)?.to_dense(), x.mul(3));
    agree(a.mul(&rows)?.to_dense(), x.mul(&rows));
    agree(a.mul(&y + 1)?.div(4)?.to_dense(), x.mul((&y + 1) / 4));
    agree(a.div(&x)?.to_dense(), x.ne(0)?.to_dtype(DType::F32));
    agree(a.with_values(a.values()?.expr().abs())?.to_dense(), x.abs());
    assert_eq!(
        (a.sub(&a)?.nnz(), a.with_values(Tensor::ones(a.nnz(), DType::I64, device)?)?.dtype()),
        (a.nnz(), DType::I64)
    );
    for offset in -5..8 {
        agree(a.diagonal(offset, -2, -1), x.diagonal(offset, 1, 2));
        agree(a.diagonal(offset, 2, 0), x.diagonal(offset, 2, 0));
    }
    for (dims, keepdim) in [(&[0][..], false), (&[1], true), (&[-1], false), (&[2, 0], true), (&[0, 1, 2], false)] {
        agree(a.sum(dims, keepdim), x.sum(dims, keepdim));
    }
    assert_eq!(a.to_dtype(DType::Bool)?.sum((), false)?.item::<i64>()?, a.nnz() as i64);

    let zero = a.with_values(-0.)?;
    assert_same_bits(
        &zero.add(&zero)?.values()?.to_vec::<f32>()?,
        &zero.add(&zero.coalesce()?)?.values()?.to_vec()?,
        "shared or not",
    );
    Ok(())
}

fn products_broadcast_on_either_side(device: &Device) -> Outcome {
    let shapes: [[&[usize]; 2]; 9] = [
        [&[5], &[5]],
        [&[4, 5], &[5]],
        [&[5], &[2, 5, 3]],
        [&[4, 5], &[2, 3, 5, 8]],
        [&[2, 3, 4, 5], &[5, 1]],
        [&[2, 1, 4, 5], &[3, 5, 2]],
        [&[1, 3, 1, 5], &[2, 3, 5, 3]],
        [&[2, 4, 0], &[0, 3]],
        [&[1, 4, 5], &[0, 5, 3]],
    ];
    for [left, right] in shapes {
        let ((x, a), (y, b)) = (twins(left, 8, device)?, twins(right, 9, device)?);
        let want = x.matmul(&y)?;
        agree(a.matmul(&y), Ok(want.alias()));
        agree(x.matmul(&b), Ok(want.alias()));
        let both = Tensor::stack(&[&want, &want], -1)?;
        both.fill_(f32::NAN)?;
        copies::forbid(|| a.matmul_into(&y, &both.select(-1, 0)?).and(x.matmul_into(&b, &both.select(-1, 1)?)))?;
        agree(Ok(both), Tensor::stack(&[&want, &want], -1));
    }
    let ((x, a), y) = (twins(&[6, 6], 10, device)?, dense(&[6, 3], 11, device)?);
    let want = x.matmul(&y);
    refused(copies::forbid(|| a.matmul_into(&y, &y)), Kind::Copy, "matmul_into", "overlap");
    a.matmul_into(&y, &y)?;
    agree(Ok(y), want);
    Ok(())
}

fn narrow_floats_multiply_and_add_in_f32(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let coo = Coo::<T>::with_rows([2, 3, 300], &mut Random(1), |row| [300, 0, 17][row % 3]);
        let wide = Coo {
            shape: coo.shape,
            entries: coo.entries.iter().map(|&(at, value)| (at, value.exact() as f32)).collect(),
        };
        for columns in [1, 45, 48] {
            let dense = random_values::<T>(600 * columns, 2);
            let want = wide.times(&Vec::from_iter(dense.iter().map(|value| value.exact() as f32)), columns);
            let got = coo.upload(device)?.bmm(&Tensor::from_slice(&dense, [2, 300, columns], device)?)?;
            assert_same_bits(
                &got.to_vec()?,
                &Vec::from_iter(want.into_iter().map(|sum| T::nearest(sum.into()))),
                columns,
            );
        }
        Ok(())
    }
    check::<f16>(device).and(check::<bf16>(device))
}

fn sums_and_samples_follow_the_written_orders(device: &Device) -> Outcome {
    let mut coo = Coo::<f32>::with_rows([2, 3, 700], &mut Random(1), |row| [700, 0, 17][row % 3]);
    let sparse = coo.upload(device)?;
    coo.entries.sort_by_key(|&(at, _)| at);
    let sum_of =
        |row| sparse_sum(&Vec::from_iter(coo.entries.iter().filter(|(at, _)| at[1] == row).map(|entry| entry.1)));
    assert_same_bits(&sparse.sum([0, 2], false)?.to_vec()?, &[0, 1, 2].map(sum_of), "sums");

    // Enough terms for the entries to be taken in several turns.
    let left = Tensor::from_slice(&random_values::<f32>(6 * 300, 2), [2, 3, 300], device)?;
    let right = Tensor::from_slice(&random_values::<f32>(300 * 700, 3), [300, 700], device)?;
    let all = (left.unsqueeze(3)? * &right).sum(2, false)?.to_vec::<f32>()?;
    let want = Vec::from_iter(coo.entries.iter().map(|&([b, i, j], _)| all[(b * 3 + i) * 700 + j]));
    assert_same_bits(&sparse.sampled_matmul(&left, &right)?.values()?.to_vec()?, &want, "sampled");
    let swapped = sparse.transpose(1, 2)?.sampled_matmul(&right.transpose(0, 1)?, &left.transpose(1, 2)?)?;
    assert_same_bits(&swapped.transpose(1, 2)?.values()?.to_vec()?, &want, "sampled and transposed");

    // Both factors have packed rows, of each length that changes how their terms are summed.
    let pattern = Tensor::ones([37, 5], DType::F64, device)?.to_sparse()?;
    for depth in [1, 32, 33, 1025] {
        let factor =
            |rows: usize| Tensor::from_slice(&random_values::<f64>(rows * depth, rows as u64), [rows, depth], device);
        let (left, right) = (factor(37)?, factor(5)?);
        let want = (left.unsqueeze(1)? * &right).sum(2, false)?.to_vec::<f64>()?;
        assert_same_bits(&pattern.sampled_matmul(&left, &right.t()?)?.values()?.to_vec()?, &want, "packed rows");
    }
    Ok(())
}

fn printing(_: &Device) -> Outcome {
    let x = Tensor::from_slice(&[0f32, 1.5, 2., 0.], [2, 2], &Device::new(lockstride::Backend::Cpu)?)?.to_sparse()?;
    let lines = [
        "sparse(indices=tensor([[0, 1],",
        "                       [1, 0]]),",
        "       values=tensor([1.50, 2.00]),",
        "       size=[2, 2], nnz=2)",
    ];
    assert_eq!(format!("{x:.2}"), lines.join("\n"));
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let (x, a) = twins(&[2, 3], 1, device)?;
    let (list, values) = (|items: &[i64]| vector(items, device).unwrap(), Tensor::ones(2, DType::F32, device)?);
    let csr = |pointers, columns| SparseTensor::from_csr(&list(pointers), &list(columns), &values, [2, 3]);
    refused(csr(&[0, 2], &[0, 1]), Kind::Shape, "from_csr", "pointers of shape [3]");
    refused(csr(&[1, 1, 2], &[0, 1]), Kind::Index, "from_csr", "from 1 to 2");
    refused(
        csr(&[0, 1 << 32, 2], &[0, 1]),
        Kind::Index,
        "from_csr",
        "pointer 2 is 2, which is less than the 4294967296",
    );
    refused(csr(&[0, 1, 2], &[0, 3]), Kind::Index, "from_csr", "entry 1 has index 3, which is outside dimension 1");
    refused(
        SparseTensor::from_csc(&list(&[0, 0, 1, 2]), &list(&[0, 2]), &values, [2, 3]),
        Kind::Index,
        "from_csc",
        "dimension 0 of shape [2, 3]",
    );
    refused(a.select(0, 0)?.to_csc(), Kind::Shape, "to_csc", "shape [3] is not that of a matrix");
    refused(SparseTensor::one_hot(&x.eq(0)?, 2, DType::F32), Kind::DType, "one_hot", "bool");
    refused(SparseTensor::one_hot(&x, -1, DType::F32), Kind::Shape, "one_hot", "negative");

    refused(a.select(1, 3), Kind::Index, "select", "index 3");
    refused(a.permute([0]), Kind::Dim, "permute", "each of the 2");
    refused(SparseTensor::stack(&[&a, &a.transpose(0, 1)?], 0), Kind::Shape, "stack", "[3, 2]");
    refused(SparseTensor::block_diag(&[&a, &a.select(0, 0)?]), Kind::Shape, "block_diag", "tensor 1");
    refused(a.add(&a.to_dtype(DType::F64)?), Kind::DType, "add", "f64");
    refused(a.mul(&values), Kind::Shape, "mul", "[2]");
    refused(a.mul(x.expand([2, 2, 3])?), Kind::Shape, "mul", "does not broadcast to [2, 3]");
    refused(a.with_values(&x), Kind::Shape, "with_values", "[2, 3]");
    refused(a.to_dtype(DType::U8)?.matmul(&x.select(0, 0)?.to_dtype(DType::U8)?), Kind::DType, "matmul", "u8");
    refused(a.matmul_into(&x.select(0, 0)?, &x), Kind::Shape, "matmul_into", "shape [2], and `out` has [2, 3]");
    refused(
        a.matmul_into(&x.select(0, 0)?, &values.narrow(0, 0, 1)?.expand(2)?),
        Kind::Overlap,
        "matmul_into",
        "share",
    );
    refused(a.sampled_matmul(&x, &x), Kind::Shape, "sampled_matmul", "[2, 3] and [2, 3]");

    let vast = SparseTensor::from_coo(&list(&[0, 1, 2, 3]).view([2, 2])?, &values, [1u64 << 62; 2])?;
    assert_eq!(vast.add(&vast.transpose(0, 1)?)?.mul(values.narrow(0, 0, 1)?)?.sum((), false)?.item::<f32>()?, 4.);
    let (tall, wide) = (values.narrow(0, 0, 1)?.expand((1u64 << 62, 1))?, values.narrow(0, 0, 1)?.expand(1u64 << 62)?);
    assert_eq!(vast.mul(&tall * 3 + &wide * &tall)?.values()?.to_vec::<f32>()?, [4., 4.], "only at the entries");
    refused(vast.to_dense(), Kind::Limit, "to_dense", "limit");
    refused(vast.to_csr(), Kind::Limit, "to_csr", "sizes [4611686018427387904] give more rows");
    Ok(())
}
