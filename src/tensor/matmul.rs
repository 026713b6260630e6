//! Dense matrix products.

use super::Tensor;
use crate::{
    call::named,
    dtype::DType,
    error::{Result, bail},
    expr::{Reduction, widen_and_finish},
    ir::{Function, Op, Primitive},
    layout::{Layout, Product},
    numerics::MATMUL_CHUNK,
};

/// The right operand of [`Tensor::matmul`]: a [`Tensor`] or a [`SparseTensor`](crate::SparseTensor).
#[diagnostic::on_unimplemented(note = "a factor is a `Tensor` or a `SparseTensor`; `eval()` makes one from an `Expr`")]
#[allow(private_bounds, reason = "it is sealed")]
pub trait Factor: sealed::Factor {}

#[diagnostic::do_not_recommend]
impl<T: sealed::Factor> Factor for T {}

pub(crate) mod sealed {
    use crate::{Result, Tensor};

    pub(crate) trait Factor {
        fn extents(&self) -> &[usize];

        fn multiplied(&self, left: &Tensor) -> Result<Tensor>;
    }

    impl<T: Factor> Factor for &T {
        fn extents(&self) -> &[usize] {
            T::extents(self)
        }

        fn multiplied(&self, left: &Tensor) -> Result<Tensor> {
            T::multiplied(self, left)
        }
    }
}

/// Matrix products. Dense operands are read in place in any layout, and the result is contiguous.
///
/// Each sum follows one written order, with f16 and bf16 multiplying and adding in f32. Integers wrap.
/// It is an error if the operands differ in dtype or device, are bool, or have shapes that do not fit.
/// A sparse right operand follows [the sparse rules](crate::SparseTensor::matmul).
///
/// ```
/// # use lockstride::{Backend, DType, Device, Tensor};
/// # let device = Device::new(Backend::Cpu)?;
/// let x = Tensor::arange(6, DType::F32, &device)?.view([2, 3])?;
/// assert_eq!(x.matmul(&x.t()?)?.to_vec::<f32>()?, [5., 14., 14., 50.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Tensor {
    /// `[B, M, K] × [B, K, N] → [B, M, N]`, one product per batch.
    #[track_caller]
    pub fn bmm(&self, other: &impl Factor) -> Result<Self> {
        named("bmm", || Product::check_batched(self.shape(), other.extents()).and_then(|()| self.matmul(other)))
    }

    /// `[.., M, K] × [.., K, N] → [.., M, N]`, where the leading dimensions broadcast.
    ///
    /// A vector stands for a row on the left and for a column on the right, and the result lacks that dimension.
    #[track_caller]
    pub fn matmul(&self, other: &impl Factor) -> Result<Self> {
        named("matmul", || other.multiplied(self))
    }

    /// As an operand of a product: a vector gains the dimension `missing`, and the batches are broadcast.
    pub(crate) fn as_matrices(&self, missing: usize, shape: &[usize]) -> Result<Self> {
        if self.rank() == 1 { self.unsqueeze(missing)?.expand(shape) } else { self.expand(shape) }
    }
}

impl sealed::Factor for Tensor {
    fn extents(&self) -> &[usize] {
        self.shape()
    }

    fn multiplied(&self, left: &Self) -> Result<Self> {
        let (dtype, device) = (left.dtype(), left.device());
        device.check_same(self.device())?;
        if dtype != self.dtype() || dtype == DType::Bool {
            bail!(
                DType,
                "the operands are {dtype} and {}; cast them to one numeric dtype with `to_dtype`",
                self.dtype()
            );
        }
        let shapes @ Product { m, k, n, .. } = Product::of(left.shape(), self.shape())?;
        let layout = shapes.result.clone();
        if k == 0 || layout.numel() == 0 {
            return Self::zeros(layout.shape(), dtype, device);
        }

        let (left, right) =
            (left.as_matrices(0, &shapes.batch_of([m, k]))?, self.as_matrices(1, &shapes.batch_of([k, n]))?);
        let [widen, finish] = widen_and_finish(dtype)?;
        let product = |layout, finish: &Function| {
            Self::produce(layout, finish.program.result(), device, |dst| {
                device.run(&Op::matmul(dst, [left.operand(), right.operand()], widen, finish))
            })
        };
        if k <= MATMUL_CHUNK {
            return product(layout, finish);
        }
        let partials = Layout::of(&[k.div_ceil(MATMUL_CHUNK), layout.numel()])?;
        let partials = product(partials, &Function::identity(dtype.working()))?.expr();
        Ok(Reduction::new(partials.clone(), 0, false)?
            .run(partials, Primitive::Add, |sum| sum.to_dtype(dtype))?
            .with_layout(layout))
    }
}
