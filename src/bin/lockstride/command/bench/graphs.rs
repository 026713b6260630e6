//! Workloads of graph networks and graph algorithms: a maximum over each node's links, their softmax, and a matrix's square.

use std::collections::BTreeMap;

use lockstride::{DType, Reduce, Result, SparseTensor, Tensor};

use super::workload::{Inputs, Problem, Stage, Sum, Workload, values};

/// The workloads on the matrix that `make` gives, which is called `name`.
pub fn workloads(
    name: &str,
    make: impl Fn() -> Result<SparseTensor> + Clone + 'static,
    is_square: bool,
) -> Vec<Workload> {
    type Make = fn(&SparseTensor) -> Result<Problem>;
    let kinds: [(_, _, Make); 4] = [
        ("scatter-max", "/1", |graph| scatter_max(graph, 1)),
        ("scatter-max", "/64", |graph| scatter_max(graph, 64)),
        ("sparse-softmax", "", softmax),
        ("square", "", square),
    ];
    let workload = |(family, variant, problem): (_, _, Make)| {
        let make = make.clone();
        Workload::new(format!("{family}/{name}{variant}"), move || problem(&make()?))
    };
    kinds.into_iter().take(3 + usize::from(is_square)).map(workload).collect()
}

/// Each row's entries, as their columns and values.
fn rows(matrix: &SparseTensor) -> Result<Vec<Vec<(usize, f64)>>> {
    let (ends, mut rows) = (matrix.indices()?.to_vec::<i64>()?, vec![Vec::new(); matrix.shape()[0]]);
    for (at, value) in values(&matrix.values()?)?.into_iter().enumerate() {
        rows[ends[at] as usize].push((ends[matrix.nnz() + at] as usize, value));
    }
    Ok(rows)
}

/// The greatest message that each node gets, with the index expanded over the features as PyTorch Geometric has it.
fn scatter_max(graph: &SparseTensor, width: usize) -> Result<Problem> {
    let (targets, nodes) = (graph.indices()?.select(0, 1)?.copy()?, graph.shape()[1]);
    let ((x, xs), mut greatest) = (Inputs::new()?.floats([graph.nnz(), width], DType::F32)?, vec![None; nodes * width]);
    for (message, &node) in xs.chunks(width).zip(&targets.to_vec::<i64>()?) {
        for (own, &value) in greatest[node as usize * width..].iter_mut().zip(message) {
            *own = Some(value.max(own.unwrap_or(value)));
        }
    }
    Ok(Problem {
        bytes: 4 * (x.numel() + greatest.len()) + 8 * graph.nnz(),
        inputs: vec![("index".into(), targets), ("x".into(), x)],
        stage: Box::new(move |inputs| {
            let (index, zeros) = (
                inputs[0].unsqueeze(1)?.expand((-1, width))?,
                Tensor::zeros([nodes, width], DType::F32, inputs[0].device())?,
            );
            Ok(Box::new(move || zeros.scatter_reduce(0, &index, &inputs[1], Reduce::Amax, false)))
        }),
        is_first: false,
        results: greatest.len(),
        expected: Box::new(move |at| Sum::exactly(greatest[at].unwrap_or(0.0))),
    })
}

/// A problem whose result is the values of a sparse tensor that `call` makes of `matrix`.
fn of_values(
    matrix: &SparseTensor,
    call: fn(&SparseTensor) -> Result<SparseTensor>,
    expected: Vec<Sum>,
) -> Result<Problem> {
    let sizes: Vec<_> = matrix.shape().iter().map(|&size| size as i64).collect();
    let shape = Tensor::from_slice(&sizes, sizes.len(), matrix.device())?;
    let stage: Stage = Box::new(move |inputs| {
        let matrix = SparseTensor::from_coo(&inputs[0], &inputs[1], &sizes)?;
        Ok(Box::new(move || call(&matrix)?.values()))
    });
    Ok(Problem {
        inputs: vec![
            ("indices".into(), matrix.indices()?),
            ("values".into(), matrix.values()?),
            ("shape".into(), shape),
        ],
        stage,
        is_first: false,
        bytes: 8 * (matrix.nnz() + expected.len()),
        results: expected.len(),
        expected: Box::new(move |at| expected[at]),
    })
}

fn softmax(graph: &SparseTensor) -> Result<Problem> {
    let (scores, mut expected) = (graph.with_values(Inputs::new()?.uniform(graph.nnz(), DType::F32)?)?, Vec::new());
    for row in rows(&scores)? {
        let total: f64 = row.iter().map(|(_, score)| score.exp()).sum();
        expected.extend(row.iter().map(|(_, score)| Sum::from_iter([score.exp() / total])));
    }
    of_values(&scores, |scores| scores.softmax(1), expected)
}

/// The square of the pattern with ordinary values, since a file's own may underflow.
fn square(matrix: &SparseTensor) -> Result<Problem> {
    let matrix = matrix.with_values(Inputs::new()?.uniform(matrix.nnz(), DType::F32)?)?;
    let (rows, mut expected) = (rows(&matrix)?, Vec::new());
    for row in &rows {
        let mut terms = BTreeMap::<_, Vec<_>>::new();
        for &(inner, factor) in row {
            rows[inner].iter().for_each(|&(column, value)| terms.entry(column).or_default().push(factor * value));
        }
        expected.extend(terms.into_values().map(Sum::from_iter));
    }
    of_values(&matrix, |matrix| matrix.sparse_matmul(matrix), expected)
}
