//! Shows the pattern of a visitor's own matrix, and times its product on each device.

use lockstride::{
    Backend, DType, Device, Generator, Result, SparseTensor, Tensor,
    io::{LoadOptions, Loaded},
};
use serde_json::json;
use wasm_bindgen::prelude::*;

use crate::{
    bench::{Call, timings},
    tell,
};

/// The most cells along a side of the picture.
const CELLS: usize = 256;

/// The columns of the dense factor.
const COLUMNS: usize = 16;

#[wasm_bindgen]
pub async fn inspect(name: String, bytes: Vec<u8>) -> Result<(), JsError> {
    let cpu = Device::new(Backend::Cpu)?;
    let matrix = match LoadOptions::new().dtype(DType::F32).load_bytes(&name, &bytes, &cpu)? {
        Loaded::Sparse(matrix) => matrix,
        dense => dense.into_dense()?.to_sparse()?,
    };
    drop(bytes);
    let &[rows, columns] = matrix.shape() else {
        return Err(JsError::new(&format!("{name} holds a tensor of shape {:?}, which is no matrix", matrix.shape())));
    };
    let (grid, counts) = pattern(&matrix, [rows, columns])?;
    tell(
        &json!({"type": "pattern", "shape": [rows, columns], "entries": matrix.nnz(), "grid": grid, "counts": counts}),
    );

    let dense = Tensor::rand([columns, COLUMNS], DType::F32, &mut Generator::new(0), &cpu)?;
    let stage = |device: &Device| {
        let (matrix, dense) = (matrix.to_device(device)?, dense.to_device(device)?);
        Ok(Box::new(move || matrix.matmul(&dense)) as Call)
    };
    tell(&json!({"type": "product", "columns": COLUMNS, "timings": timings(&stage).await?}));
    Ok(())
}

/// The rows and columns of a grid over the matrix, and the number of entries in each of its cells.
fn pattern(matrix: &SparseTensor, shape: [usize; 2]) -> Result<([usize; 2], Vec<u32>)> {
    let grid = shape.map(|size| size.clamp(1, CELLS));
    let (indices, mut counts) = (matrix.indices()?.to_vec::<i64>()?, vec![0; grid[0] * grid[1]]);
    let cell = |index: i64, dim: usize| (index * grid[dim] as i64 / shape[dim] as i64) as usize;
    let (rows, columns) = indices.split_at(matrix.nnz());
    rows.iter().zip(columns).for_each(|(&row, &column)| counts[cell(row, 0) * grid[1] + cell(column, 1)] += 1);
    Ok((grid, counts))
}
