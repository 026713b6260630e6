//! Workloads of dense products, in the shapes that models use.

use lockstride::{DType, MatmulOptions, Result};

use super::workload::{Inputs, Problem, Workload};

/// `[batch, m, k] × [k, n]`.
#[derive(Clone, Copy)]
struct Product {
    sizes: [usize; 4],
    dtype: DType,
    /// Whether the right factor is the transpose of a packed matrix, as the weight of a linear layer is.
    is_transposed: bool,
    is_fused: bool,
}

pub fn workloads(small: bool) -> Vec<Workload> {
    let plain = |sizes| Product { sizes, dtype: DType::F32, is_transposed: false, is_fused: false };
    let transposed = |sizes| Product { is_transposed: true, ..plain(sizes) };
    let mut all = Vec::new();
    for (name, sizes) in
        [("square", [1, 1024, 1024, 1024]), ("few-rows", [1, 32, 768, 3072]), ("few-columns", [1, 2708, 1433, 16])]
    {
        all.push((format!("matmul/{name}"), plain(sizes)));
        all.push((format!("matmul/{name}-fused"), Product { is_fused: true, ..plain(sizes) }));
    }
    let others = [
        ("matmul/few-rows-transposed", transposed([1, 32, 768, 3072])),
        ("matmul/shared-weight", plain([8, 1, 768, 3072])),
        ("matmul/vector", plain([1, 1, 768, 3072])),
        ("matmul/vector-transposed", transposed([1, 1, 768, 3072])),
        ("matmul/vector-4096", plain([1, 1, 4096, 4096])),
        ("matmul/square-f16", Product { dtype: DType::F16, ..plain([1, 1024, 1024, 1024]) }),
        ("dot", Product { dtype: DType::F64, ..plain([1, 1, 1_000_000, 1]) }),
    ];
    all.extend(others.map(|(name, product)| (name.into(), product)));
    let scaled = |size: usize| if small && size > 32 { size.isqrt() } else { size };
    let workload = |(name, product): (String, Product)| {
        let product = Product { sizes: product.sizes.map(scaled), ..product };
        Workload::new(name, move || product.problem())
    };
    all.into_iter().map(workload).collect()
}

impl Product {
    fn problem(self) -> Result<Problem> {
        let (Self { sizes: [batch, m, k, n], dtype, is_transposed, is_fused }, mut random) = (self, Inputs::new()?);
        let (x, xs) = random.floats([batch, m, k], dtype)?;
        let (y, ys) = random.floats(if is_transposed { [n, k] } else { [k, n] }, dtype)?;
        let by_column: Vec<_> = if is_transposed { ys } else { (0..n * k).map(|at| ys[at % k * n + at / k]).collect() };
        Ok(Problem {
            inputs: vec![("x".into(), x), ("y".into(), y)],
            stage: Box::new(move |inputs| {
                let y = if is_transposed { inputs[1].t()? } else { inputs[1].alias() };
                Ok(Box::new(move || inputs[0].matmul_with(&y, MatmulOptions::new().fused(is_fused))))
            }),
            is_first: false,
            bytes: (batch * m * (k + n) + k * n) * dtype.size(),
            results: batch * m * n,
            expected: Box::new(move |at| {
                xs[at / n * k..][..k].iter().zip(&by_column[at % n * k..]).map(|(x, y)| x * y).collect()
            }),
        })
    }
}
