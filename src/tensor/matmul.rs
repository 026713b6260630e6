//! Dense matrix products.

use super::Tensor;
use crate::{
    dtype::DType,
    error::{Result, bail, named},
    expr::{Expr, Reduction, finishing},
    ir::{Function, Op, Primitive},
    layout::{self, Layout, PerDim},
    numerics::MATMUL_CHUNK,
};

/// Dense products. Both operands are read in place in any layout, and the result is contiguous.
///
/// Each sum follows one written order, with f16 and bf16 multiplying and adding in f32. Integers wrap.
/// It is an error if the operands differ in dtype or device, are bool, or have shapes that do not fit.
impl Tensor {
    /// `[B, M, K] × [B, K, N] → [B, M, N]`, one product per batch.
    #[track_caller]
    pub fn bmm(&self, other: &Self) -> Result<Self> {
        named("bmm", || match (self.shape(), other.shape()) {
            ([left, _, _], [right, _, _]) if left == right => self.matmul(other),
            (left, right) => {
                bail!(Shape, "shapes {left:?} and {right:?} are not [B, M, K] and [B, K, N]; `matmul` broadcasts")
            }
        })
    }

    /// `[.., M, K] × [.., K, N] → [.., M, N]`, where the leading dimensions broadcast.
    ///
    /// A vector stands for a row on the left and for a column on the right, and the result lacks that dimension.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        named("matmul", || {
            let (dtype, device, shapes) = (self.dtype(), self.device(), (self.shape(), other.shape()));
            device.check_same(other.device())?;
            if dtype != other.dtype() || dtype == DType::Bool {
                bail!(
                    DType,
                    "the operands are {dtype} and {}; cast them to one numeric dtype with `to_dtype`",
                    other.dtype()
                );
            }
            let left = if self.rank() == 1 { self.unsqueeze(0)? } else { self.alias() };
            let right = if other.rank() == 1 { other.unsqueeze(1)? } else { other.alias() };
            let (&[ref left_batch @ .., m, k], &[ref right_batch @ .., depth, n]) = (left.shape(), right.shape())
            else {
                bail!(
                    Shape,
                    "shapes {:?} and {:?} must each have a dimension; `mul` takes scalars",
                    shapes.0,
                    shapes.1
                );
            };
            if k != depth {
                bail!(Shape, "shapes {:?} and {:?} do not multiply: {k} columns meet {depth} rows", shapes.0, shapes.1);
            }
            let batch = layout::broadcast(left_batch, right_batch).map_err(|error| error.at("the batch dimensions"))?;
            let with_batch = |sizes: &[usize]| batch.iter().chain(sizes).copied().collect::<PerDim<_>>();
            let kept: PerDim<_> = [(m, self.rank()), (n, other.rank())]
                .iter()
                .filter(|(_, rank)| *rank > 1)
                .map(|(size, _)| *size)
                .collect();
            let layout = Layout::of(&with_batch(&kept))?;
            if k == 0 || layout.numel() == 0 {
                return Self::zeros(layout.shape(), dtype, device);
            }

            let (left, right) = (left.expand(&with_batch(&[m, k])[..])?, right.expand(&with_batch(&[k, n])[..])?);
            let widen = Expr::argument(dtype).to_dtype(dtype.working()).compile(None)?.function;
            let product = |layout, finish: &Function| {
                Self::produce(layout, finish.program.result(), device, |dst| {
                    device.run(&Op::matmul(dst, [left.operand(), right.operand()], &widen, finish))
                })
            };
            let narrow = |sum: Expr| sum.to_dtype(dtype);
            if k <= MATMUL_CHUNK {
                return product(layout, &finishing(dtype.working(), narrow)?);
            }
            let partials = Layout::of(&[k.div_ceil(MATMUL_CHUNK), layout.numel()])?;
            let partials = product(partials, &Function::identity(dtype.working()))?.expr();
            Ok(Reduction::new(partials.clone(), 0, false)?.run(partials, Primitive::Add, narrow)?.with_layout(layout))
        })
    }
}
