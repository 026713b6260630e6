//! Tests that scatters, sparse reductions and sparse × sparse have the written order of sparse sums.

use std::collections::BTreeMap;

use lockstride::{DType, Device, ErrorKind as Kind, Generator, Reduce, SparseTensor, Tensor};

use crate::{
    Outcome,
    common::Random,
    errors::refused,
    support::{Coo, Float, Sample, assert_same_bits, each_dtype, random_values, sparse_sum, vector},
};

crate::tests![
    scatters,
    aggregating_products,
    a_softmax_for_each_head,
    sparse_by_sparse,
    sparse_factors_broadcast,
    refusals
];

/// Combines one or more terms as `docs/numerics.md` words it.
fn combined<T: Float>(reduce: Reduce, terms: &[T]) -> T {
    let pick =
        |wanted| terms.iter().copied().reduce(|a, b| if b.partial_cmp(&a) == Some(wanted) { b } else { a }).unwrap();
    match reduce {
        Reduce::Amax => pick(std::cmp::Ordering::Greater),
        Reduce::Amin => pick(std::cmp::Ordering::Less),
        Reduce::Prod if terms.len() > 16 => {
            combined(reduce, &Vec::from_iter(terms.chunks(16).map(|block| combined(reduce, block))))
        }
        Reduce::Prod => terms.iter().copied().fold(T::nearest(1.0), T::times),
        _ => sparse_sum(terms),
    }
}

const REDUCTIONS: [Reduce; 5] = [Reduce::Sum, Reduce::Prod, Reduce::Mean, Reduce::Amax, Reduce::Amin];

fn scatters(device: &Device) -> Outcome {
    // In each of two columns, row 0 gets about 300 values and row 5 none.
    let mut random = Random(1);
    let index = Vec::from_iter((0..1200).map(|_| (random.below(31) + 1).trailing_zeros() as i32));
    let values = Vec::from_iter(random_values::<f32>(1200, 2).into_iter().map(|value| 1.0 + value.sin() / 9.0));
    let own = random_values::<f32>(12, 3);
    let [x, source] = [&own, &values].map(|data| vector(data, device).and_then(|x| x.view([-1, 2])).unwrap());
    let (x, indices) = (x.t()?.contiguous()?.t()?, Tensor::from_slice(&index, [600, 2], device)?);
    let for_whole_rows = Vec::from_iter((0..1200).map(|at| index[at & !1]));
    let expected = |index: &[i32], rule: &dyn Fn(f32, &[f32]) -> f32| {
        Vec::from_iter((0..12).map(|at| {
            let terms =
                (at % 2..1200).step_by(2).filter(|&from| index[from] as usize == at / 2).map(|from| values[from]);
            Some(Vec::from_iter(terms)).filter(|terms| !terms.is_empty()).map_or(own[at], |terms| rule(own[at], &terms))
        }))
    };
    let last = expected(&index, &|_, terms| terms[terms.len() - 1]);
    assert_same_bits(&x.scatter(0, &indices, &source)?.to_vec()?, &last, "the last wins");
    assert_same_bits(&x.scatter(0, &indices, 7)?.to_vec()?, &expected(&index, &|_, _| 7.0), "a number");
    for (reduce, include_self) in REDUCTIONS.into_iter().flat_map(|reduce| [(reduce, false), (reduce, true)]) {
        let rule = |own: f32, terms: &[f32]| {
            let total =
                if include_self { combined(reduce, &[own, combined(reduce, terms)]) } else { combined(reduce, terms) };
            if reduce == Reduce::Mean { total / (terms.len() + usize::from(include_self)) as f32 } else { total }
        };
        let got = x.scatter_reduce(0, &indices, &source, reduce, include_self)?;
        assert_same_bits(&got.to_vec()?, &expected(&index, &rule), (reduce, include_self));
        let got = x.index_reduce(0, &indices.select(1, 0)?, &source, reduce, include_self)?;
        assert_same_bits(&got.to_vec()?, &expected(&for_whole_rows, &rule), ("rows", reduce, include_self));
    }
    Ok(())
}

/// The entries of each row of a single matrix, by rising column.
fn rows_of<T: Sample>(matrix: &Coo<T>) -> Vec<BTreeMap<usize, T>> {
    let mut rows = vec![BTreeMap::new(); matrix.shape[0] * matrix.shape[1]];
    for &([batch, row, column], value) in &matrix.entries {
        rows[batch * matrix.shape[1] + row].insert(column, value);
    }
    rows
}

fn aggregating_products(device: &Device) -> Outcome {
    let matrix = Coo::<f32>::with_rows([1, 6, 300], &mut Random(1), |row| [3, 0, 290, 17, 1, 40][row]);
    let (sparse, rows) = (matrix.upload(device)?.select(0, 0)?, rows_of(&matrix));
    for (reduce, columns) in
        [Reduce::Mean, Reduce::Amax, Reduce::Amin].into_iter().flat_map(|reduce| [(reduce, 1), (reduce, 9)])
    {
        let result = |terms: Vec<f32>| match (reduce, terms.len()) {
            (_, 0) => 0.0,
            (Reduce::Mean, count) => sparse_sum(&terms) / count as f32,
            _ => combined(reduce, &terms),
        };
        let dense = random_values::<f32>(300 * columns, 2);
        let want = (0..6 * columns).map(|at| {
            result(
                rows[at / columns].iter().map(|(inner, value)| value * dense[inner * columns + at % columns]).collect(),
            )
        });
        let got = sparse.matmul_reduce(&Tensor::from_slice(&dense, [300, columns], device)?, reduce)?;
        assert_same_bits(&got.to_vec()?, &Vec::from_iter(want), (reduce, columns));

        let got = match reduce {
            Reduce::Mean => sparse.t()?.mean(0, false),
            Reduce::Amax => sparse.amax(1, false),
            _ => sparse.amin(-1, false),
        };
        assert_same_bits(
            &got?.to_vec()?,
            &Vec::from_iter(rows.iter().map(|row| result(row.values().copied().collect()))),
            reduce,
        );
    }
    Ok(())
}

fn a_softmax_for_each_head(device: &Device) -> Outcome {
    let lengths = [3, 0, 290, 17];
    let graph = Coo::<f32>::with_rows([1, 4, 300], &mut Random(1), |row| lengths[row]).upload(device)?.select(0, 0)?;
    let scores = Vec::from_iter(random_values::<f32>(2 * 310, 2).into_iter().map(|score| score.sin() * 9.0 + 1e3));
    let heads = graph.with_batched_values(Tensor::from_slice(&scores, [2, 310], device)?)?;
    let (mut rest, mut want) = (&scores[..], Vec::new());
    for length in lengths.repeat(2).into_iter().filter(|&length| length > 0) {
        let row = rest.split_off(..length).unwrap();
        let weights = vector(row, device)?.sub(combined(Reduce::Amax, row))?.exp()?.to_vec::<f32>()?;
        want.extend(weights.iter().map(|weight| weight / sparse_sum(&weights)));
    }
    assert_same_bits(&heads.softmax(-1)?.values()?.to_vec()?, &want, "rows");
    assert_same_bits(&heads.transpose(1, 2)?.softmax(1)?.transpose(1, 2)?.values()?.to_vec()?, &want, "columns");

    let chosen = vector(&[2, 1, 2, 0], device)?;
    assert_eq!(
        heads.index_select(1, &chosen)?.to_dense()?.digest()?,
        heads.to_dense()?.index_select(1, &chosen)?.digest()?
    );
    Ok(())
}

fn sparse_by_sparse(device: &Device) -> Outcome {
    fn check<T: Sample>(device: &Device, right_batches: usize) -> Outcome {
        // A long row meets short ones that share a few columns, so that some entries have over 256 terms.
        let mut random = Random(1);
        let left = Coo::<T>::with_rows([2, 4, 400], &mut random, |row| [400, 0, 16, 33, 1][row % 5]);
        let right = Coo::<T>::with_rows([right_batches, 400, 5], &mut random, |row| [5, 0, 4, 5, 5, 1, 5][row % 7]);
        let (mut terms, selected) = (BTreeMap::<_, Vec<T>>::new(), rows_of(&right));
        for (row, entries) in rows_of(&left).into_iter().enumerate() {
            for (inner, factor) in entries {
                for (&column, &value) in &selected[row / 4 % right_batches * 400 + inner] {
                    terms.entry([row / 4, row % 4, column].map(|at| at as i64)).or_default().push(factor.times(value));
                }
            }
        }
        assert!(terms.values().any(|terms| terms.len() > 256));
        let product = left.upload(device)?.sparse_matmul(&right.upload(device)?)?;
        assert_eq!(product.indices()?.t()?.to_vec::<i64>()?, Vec::from_iter(terms.keys().flatten().copied()));
        assert_same_bits(
            &product.values()?.to_vec()?,
            &Vec::from_iter(terms.values().map(|terms| sparse_sum(terms))),
            T::DTYPE,
        );
        Ok(())
    }
    each_dtype!(check(device, 2))?;
    check::<f32>(device, 1)
}

fn sparse_factors_broadcast(device: &Device) -> Outcome {
    let sample = |batch: &[usize], matrix: [usize; 2], seed| {
        Tensor::randint(0, 3, [batch, &matrix].concat(), DType::I32, &mut Generator::new(seed), device)
    };
    let batches: [&[usize]; 7] = [&[], &[1], &[3], &[2, 1], &[1, 3], &[2, 3], &[0, 1, 1]];
    for (left, right) in batches.into_iter().flat_map(|left| batches.map(|right| (left, right))) {
        let (x, y) = (sample(left, [2, 4], 1)?, sample(right, [4, 5], 2)?);
        let product = x.to_sparse()?.sparse_matmul(&y.to_sparse()?)?;
        assert_eq!(product.to_dense()?.digest()?, x.matmul(&y)?.digest()?, "{left:?} and {right:?}");
    }
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let (x, index) = (vector(&[1, 2], device)?, vector(&[0, 2], device)?);
    refused(x.scatter_(0, &index, &x), Kind::Index, "scatter_", "index 2");
    refused(x.scatter_add(0, &index.unsqueeze(0)?, &x), Kind::Shape, "scatter_add", "[1, 2]");
    refused(x.index_reduce_(0, &index.sign()?, &x, Reduce::Mean, true), Kind::DType, "index_reduce_", "not i32");
    refused("max".parse::<Reduce>(), Kind::Argument, "Reduce::from_str", "amax");
    assert_eq!(x.to_vec::<i32>()?, [1, 2]);

    let [two, three] = [2, 3].map(|size| SparseTensor::eye(size, DType::I32, device).unwrap());
    refused(two.sparse_matmul(&three), Kind::Shape, "sparse_matmul", "[2, 2] and [3, 3]");
    refused(two.softmax(0), Kind::DType, "softmax", "not i32");
    refused(two.index_select(0, &index), Kind::Index, "index_select", "index 2");
    refused(two.map_values(|values| values + &x), Kind::Shape, "map_values", "shape [2]");
    refused(two.with_batched_values(&x), Kind::Shape, "with_batched_values", "[batch, 2]");
    Ok(())
}
