//! Workloads that add many numbers into a few places, by index.

use lockstride::{DType, PreparedIndex, Result, Tensor};

use super::workload::{Inputs, Problem, Workload};

const PLACES: usize = 100;

pub fn workloads(small: bool) -> Vec<Workload> {
    let count = if small { 600 } else { 20_000 };
    [("index-add", false), ("index-add/prepared", true)]
        .map(|(name, is_prepared)| Workload::new(name, move || index_add(count, is_prepared)))
        .into()
}

fn index_add(count: usize, is_prepared: bool) -> Result<Problem> {
    let mut random = Inputs::new()?;
    let (places, (x, xs)) = (random.below(PLACES, count)?, random.floats(count, DType::F32)?);
    Ok(Problem {
        inputs: vec![("index".into(), Tensor::from_slice(&places, count, &random.cpu)?), ("x".into(), x)],
        stage: Box::new(move |inputs| {
            let prepared = is_prepared.then(|| PreparedIndex::new(&inputs[0], PLACES)).transpose()?;
            let totals = Tensor::zeros(PLACES, DType::F32, inputs[0].device())?;
            Ok(Box::new(move || {
                match &prepared {
                    Some(index) => totals.index_add_prepared_(0, index, &inputs[1])?,
                    None => totals.index_add_(0, &inputs[0], &inputs[1])?,
                }
                Ok(totals.alias())
            }))
        }),
        // A later call would add to the sums of the first.
        is_first: true,
        bytes: 12 * count + 8 * PLACES,
        results: PLACES,
        expected: Box::new(move |at| {
            places.iter().zip(&xs).filter(|&(&place, _)| place == at as i64).map(|(_, &x)| x).collect()
        }),
    })
}
