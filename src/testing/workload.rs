//! A workload that reaches every kind of kernel and every primitive under tight limits. The checks on compiled code
//! take their kernels from it.

use crate::{
    DType, Device, Expr, Generator, MatmulOptions, Reduce, Result, SparseTensor, Tensor,
    base::numerics::PHILOX_VECTORS, ir::Func,
};

/// A batch with rows of the given lengths, and with values from the start of `flat`.
pub(super) fn banded(lengths: &[usize], batches: usize, inner: usize, flat: &Tensor) -> Result<SparseTensor> {
    let rows = lengths.len() / batches;
    let entries = || {
        lengths
            .iter()
            .enumerate()
            .flat_map(|(row, &length)| (0..length).map(move |at| [row / rows, row % rows, (row + at) % inner]))
    };
    let coordinates: Vec<_> = (0..3).flat_map(|dim| entries().map(move |at| at[dim] as i64)).collect();
    let indices = Tensor::from_slice(&coordinates, (3, coordinates.len() / 3), flat.device())?;
    SparseTensor::from_coo(&indices, &flat.narrow(0, 0, coordinates.len() / 3)?, [batches, rows, inner])
}

pub(super) fn workload(dtype: DType, device: &Device) -> Result<()> {
    let flat = Tensor::arange(40_000, DType::F64, device)?.to_dtype(dtype)?;
    let view = |shape: &[usize], strides: &[usize], offset| flat.as_strided(shape, strides, offset);

    let scratch = flat.narrow(0, 0, 39_008)?.copy()?;
    scratch.slice(0, 1, None, 2)?.copy_(&scratch.slice(0, 0, None, 2)?)?;
    _ = view(&[2, 160, 125], &[20_000, 1, 160], 0)?.contiguous()?;
    _ = every_primitive(&view(&[3, 400], &[404, 1], 0)?, &view(&[400], &[3], 7)?).eval()?;
    if dtype != DType::Bool {
        _ = view(&[3, 4], &[700, 1], 0)?.matmul(&view(&[4, 2], &[1, 9], 500)?)?;
    }
    if dtype == dtype.working() {
        _ = flat.amax(0, false)?;
        _ = view(&[40, 90], &[100, 1], 0)?.amin(0, false)?;
        _ = view(&[3, 20], &[1, 3], 290)?.prod(1, false)?;
        _ = view(&[3, 20], &[1, 3], 290)?.amax(1, false)?;
        _ = view(&[2, 70, 3], &[4000, 3, 1], 200)?.matmul(&view(&[3, 66], &[1, 3], 0)?)?;
        _ = view(&[17, 4100], &[3, 1], 0)?.matmul(&view(&[4100, 16], &[1, 5], 9000)?)?;
        _ = view(&[2, 4100], &[4100, 1], 0)?.matmul(&view(&[4100], &[1], 250)?)?;
        _ = view(&[4100], &[1], 0)?.matmul(&view(&[4100], &[1], 250)?)?;
        [9, 20_000].into_iter().try_for_each(|len| flat.narrow(0, 0, len)?.cumsum(0).map(drop))?;
        _ = banded(&[3, 1], 1, 9, &flat)?
            .sampled_matmul(&view(&[2, 40], &[40, 1], 0)?, &view(&[40, 9], &[1, 40], 0)?)?;
        let lengths: Vec<_> = (0..600).map(|row| if row % 200 == 77 { 300 + row } else { row % 4 }).collect();
        for sparse in [banded(&lengths, 3, 800, &flat)?, banded(&[40, 0, 17, 256, 1, 0], 3, 800, &flat)?] {
            for (columns, offset) in [(1, 333), (3, 0), (8, 400), (8, 401)] {
                _ = sparse.bmm(&view(&[3, 800, columns], &[4, columns, 1], offset)?)?;
            }
        }
    }
    if dtype == DType::F16 {
        let sparse = banded(&[300, 2], 1, 800, &flat)?;
        [1, 8].into_iter().try_for_each(|columns| sparse.matmul(&view(&[800, columns], &[8, 1], 0)?).map(drop))?;
    }
    if dtype.size() > 2 && dtype.is_float() {
        [33, 512].into_iter().try_for_each(|len| view(&[len], &[3], 0)?.sort(0, false).map(drop))?;
        _ = view(&[3, 40], &[40, 1], 0)?.softmax(1)?;
        _ = view(&[1, 70], &[70, 1], 0)?
            .matmul_with(&view(&[70, 33], &[33, 1], 0)?, MatmulOptions::new().fused(true))?;
        for side in [3, 16, 128] {
            let fused = MatmulOptions::new().fused(true);
            _ = view(&[side, 5], &[7, 1], 0)?.matmul_with(&view(&[5, side], &[1, 9], 500)?, fused)?;
        }
        // Between them, these have every kind of step that a maths function takes.
        _ = view(&[33], &[3], 0)?.expr().sin().tanh().eval()?;
    }
    if dtype == DType::F32 {
        _ = view(&[30, 2, 20], &[100, 1, 2], 0)?.var([0, 2], 1, false)?;
        _ = view(&[2, 4000], &[4000, 1], 0)?.var(1, 1, false)?;
        _ = view(&[128, 5], &[7, 1], 0)?.matmul(&view(&[5, 128], &[1, 9], 500)?)?;
        _ = flat.argmax(0, false)?;
        _ = view(&[9], &[1], 1)?.cumprod(0)?;
        _ = banded(&[300, 2], 1, 800, &flat)?.matmul_reduce(&view(&[800, 3], &[8, 1], 0)?, Reduce::Amax)?;
        let (weights, widened) =
            (view(&[16, 16], &[16, 1], 0)?.to_dtype(DType::F16)?, MatmulOptions::new().out_dtype(dtype));
        _ = view(&[16, 16], &[1, 17], 0)?.matmul_with(weights, widened)?;
        _ = Tensor::rand(40_000, dtype, &mut Generator::new(1), device)?;
    }
    Ok(())
}

fn every_primitive(x: &Tensor, y: &Tensor) -> Expr {
    let dtype = x.dtype();
    let mut value = x.expr().lt(y).where_cond(x * y, x.expr().minimum(y).maximum(x + y));
    if dtype.is_float() {
        value = (value / y).abs().sqrt() - x.expr().floor() + y.expr().ceil() * (-x).round();
    }
    let other = DType::ALL[(dtype as usize + 3) % DType::ALL.len()];
    value
        .clone()
        .ge(y)
        .logical_and(y.expr().ne(x))
        .where_cond(value, x.expr().sign() + y.expr().to_dtype(other).to_dtype(dtype))
}

/// Checks Philox's published answers on the device. A range of 2^64 - 1 gives their high half, less a borrow.
pub(crate) fn philox_vectors(device: &Device) -> Result<()> {
    let column = |word: fn(&_) -> [u32; 2]| {
        Tensor::from_slice(&PHILOX_VECTORS.each_ref().map(|vector| bytemuck::cast::<_, i64>(word(vector))), 3, device)
            .map(Expr::from)
    };
    let (index, draw, seed) =
        (column(|(c, ..)| [c[0], c[1]])?, column(|(c, ..)| [c[2], c[3]])?, column(|&(_, key, _)| key)?);
    let found = index.apply(Func::Random, [draw, seed, Expr::element(-1i64)]).eval()?;
    for (found, (.., words)) in found.to_vec::<i64>()?.into_iter().zip(PHILOX_VECTORS) {
        let [low, high]: [u64; 2] = bytemuck::cast(words);
        assert_eq!(found as u64, high - u64::from(low < high));
    }
    Ok(())
}
