//! Conjugate gradients in f64 (Hestenes and Stiefel, 1952), with the diagonal as the preconditioner.

use std::path::Path;

use lockstride::{DType, Result, SparseTensor, Tensor, io};

use super::near;
use crate::command::Fatal;
use crate::command::bench::workload::{Inputs, Problem, values};

const STEPS: usize = 50;

/// How much the steps may magnify a rounding error.
const GROWTH: f64 = 1e8;

fn solve(a: &SparseTensor, diagonal: &Tensor, b: &Tensor, steps: usize) -> Result<Tensor> {
    let (x, residual, direction) = (b.zeros_like()?, b.copy()?, b.div(diagonal)?);
    let mut size = residual.dot(&direction)?.item::<f64>()?;
    for _ in 0..steps {
        if size == 0.0 {
            break;
        }
        let product = a.matmul(&direction)?;
        let step = size / direction.dot(&product)?.item::<f64>()?;
        x.add_(&direction * step)?;
        residual.sub_(product * step)?;
        let scaled = residual.div(diagonal)?;
        let last = std::mem::replace(&mut size, residual.dot(&scaled)?.item::<f64>()?);
        direction.assign(scaled + &direction * (size / last))?;
    }
    Ok(x)
}

/// The same solver in plain loops, to check the result.
fn expected(entries: &[(usize, usize, f64)], diagonal: &[f64], b: &[f64], steps: usize) -> Vec<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let combine = |a: &[f64], times: f64, b: &[f64]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a + times * b));
    let scale = |a: &[f64]| Vec::from_iter(a.iter().zip(diagonal).map(|(a, by)| a / by));
    let (mut x, mut residual, mut direction) = (vec![0.0; b.len()], b.to_vec(), scale(b));
    for _ in 0..steps {
        let (mut product, size) = (vec![0.0; b.len()], dot(&residual, &scale(&residual)));
        if size == 0.0 {
            break;
        }
        entries.iter().for_each(|&(row, column, value)| product[row] += value * direction[column]);
        let step = size / dot(&direction, &product);
        (x, residual) = (combine(&x, step, &direction), combine(&residual, -step, &product));
        direction = combine(&scale(&residual), dot(&residual, &scale(&residual)) / size, &direction);
    }
    x
}

/// Without a file, the matrix is a band of about the size of bcsstk13.
pub fn problem(file: Option<&Path>, small: bool) -> Result<Problem, Fatal> {
    let mut random = Inputs::new()?;
    let a = if let Some(file) = file {
        io::load(file, &random.cpu)?.into_sparse()?.to_dtype(DType::F64)?
    } else {
        let (rows, reach) = if small { (41, 2) } else { (2003, 20) };
        let numbers = Tensor::arange(rows, DType::I32, &random.cpu)?;
        let distance = (numbers.unsqueeze(1)? - &numbers).abs();
        let band = distance.clone().le(reach).to_dtype(DType::F64) * -1.0;
        distance.eq(0).where_cond(2 * reach, band).eval()?.to_sparse()?
    };
    let (indices, diagonal, count) = (a.indices()?, a.diagonal(0, 0, 1)?, a.nnz());
    let (rows, steps) = (diagonal.numel(), if small { 3 } else { STEPS });
    let b = a.matmul(&random.uniform(rows, DType::F64)?)?.expand(rows)?;
    let places = indices.to_vec::<i64>()?;
    let entries = values(&a.values()?)?.into_iter().enumerate();
    let entries: Vec<_> =
        entries.map(|(at, value)| (places[at] as usize, places[count + at] as usize, value)).collect();
    let expected = expected(&entries, &values(&diagonal)?, &values(&b)?, steps);
    let inputs = [("indices", indices), ("values", a.values()?), ("diagonal", diagonal), ("b", b)];
    Ok(near(
        inputs.map(|(name, input)| (name.into(), input)).into(),
        Box::new(move |inputs| {
            let a = SparseTensor::from_coo(&inputs[0], &inputs[1], [rows; 2])?;
            Ok(Box::new(move || solve(&a, &inputs[2], &inputs[3], steps)))
        }),
        expected,
        GROWTH,
    ))
}
