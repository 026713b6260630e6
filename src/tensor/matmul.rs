//! The public matrix products of a dense tensor, and their implementation for a dense right factor.

use super::Tensor;
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::{Layout, PerDim, Product},
        numerics::MATMUL_CHUNK,
    },
    ir::{Function, Matmul, Op, Primitive},
    observe::call::named,
    tensor::expr::{Expr, Reduction, widen_and_finish},
};

/// The right operand of [`Tensor::matmul`]: a [`Tensor`], a [`SparseTensor`](crate::SparseTensor), an [`Expr`], or a reference to one.
/// An expression is evaluated first.
///
/// `matmul`, `bmm` and `matmul_into` borrow it, as in `x.matmul(&y.t()?)`. If they took it by value, they would move a caller's `&mut Tensor`.
#[diagnostic::on_unimplemented(note = "a factor is a `Tensor`, a `SparseTensor` or an `Expr`")]
#[allow(private_bounds, reason = "it is sealed")]
pub trait Factor: sealed::Factor {}

#[diagnostic::do_not_recommend]
impl<T: sealed::Factor> Factor for T {}

pub(crate) mod sealed {
    use super::{MatmulOptions, PerDim, Result, Tensor};

    pub(crate) trait Factor {
        fn extents(&self) -> Result<PerDim<usize>>;

        /// Computes `left × self`, into `out` or else into a new tensor.
        fn multiplied(&self, left: &Tensor, out: Option<&Tensor>, options: MatmulOptions) -> Result<Tensor>;
    }

    macro_rules! references {
        ($($reference:ty),+) => {$(
            impl<T: super::Factor> Factor for $reference {
                fn extents(&self) -> Result<PerDim<usize>> {
                    T::extents(self)
                }

                fn multiplied(&self, left: &Tensor, out: Option<&Tensor>, options: MatmulOptions) -> Result<Tensor> {
                    T::multiplied(self, left, out, options)
                }
            }
        )+};
    }
    references!(&T, &mut T);
}

/// How a dense product is computed, for [`Tensor::matmul_with`] and the other `_with` forms.
///
/// ```
/// use lockstride::{Backend, Device, MatmulOptions, Tensor};
///
/// let device = Device::new(Backend::Cpu)?;
/// let near_one = 1.0 + f32::EPSILON;
/// let x = Tensor::from_slice(&[-1.0, near_one], 2, &device)?;
/// let y = Tensor::from_slice(&[near_one * near_one, near_one], 2, &device)?;
/// assert_eq!(x.matmul(&y)?.item::<f32>()?, 0.0);
/// // The second product is not rounded before it is added, so its last digits survive.
/// let fused = MatmulOptions::new().fused(true);
/// assert_eq!(x.matmul_with(&y, fused)?.item::<f32>()?, f32::EPSILON * f32::EPSILON);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use = "options do nothing until a product is given them"]
pub struct MatmulOptions {
    pub(crate) fused: bool,
    pub(crate) out_dtype: Option<DType>,
}

impl MatmulOptions {
    /// The options of [`Tensor::matmul`]: each product is rounded, and then added.
    pub const fn new() -> Self {
        Self { fused: false, out_dtype: None }
    }

    /// Whether each term is one fused multiply-add, which rounds once. The order of the terms stays the same.
    ///
    /// That doubles the peak speed of most processors and GPUs. The result's bits differ from the default's, but they
    /// too are the same on every backend. A device with no such instruction computes them in software, far more slowly.
    /// Products of integers and of f16 values are exact, so the option changes nothing for them. With a sparse factor
    /// it is an error.
    pub const fn fused(mut self, fused: bool) -> Self {
        self.fused = fused;
        self
    }

    /// Keeps the sums in the dtype that they are computed in: f32 for f16 and bf16, or i32 for integers of 8 or 16 bits.
    ///
    /// One factor may then be of that dtype already, as with f16 weights and f32 activations. The other is widened as it is read,
    /// with no copy, and the bits are those of the product of both in that dtype. With a sparse factor it is an error.
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, MatmulOptions, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let x = Tensor::from_slice(&[100i8, -100], 2, &device)?;
    /// assert_eq!(x.matmul_with(&x, MatmulOptions::new().out_dtype(DType::I32))?.item::<i32>()?, 20_000);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    pub const fn out_dtype(mut self, dtype: DType) -> Self {
        self.out_dtype = Some(dtype);
        self
    }

    /// Checks the factors' dtypes. Returns the one that must be widened, if either must, and that of the result.
    pub(crate) fn dtypes(self, [left, right]: [DType; 2]) -> Result<[DType; 2]> {
        let (narrow, other) = if left.is_narrow() { (left, right) } else { (right, left) };
        match self.out_dtype {
            _ if narrow == DType::Bool => {
                bail!(DType, "the operands are {left} and {right}; cast them to one numeric dtype with `to_dtype`")
            }
            out if left == right && out.is_none_or(|out| out == left) => Ok([left; 2]),
            Some(out) if narrow.is_narrow() && out == narrow.working() && [narrow, out].contains(&other) => {
                Ok([narrow, out])
            }
            Some(out) => bail!(
                DType,
                "a product of {left} and {right} cannot give {out}; `out_dtype` only keeps the f32 or i32 sums of one narrow dtype"
            ),
            None if narrow.is_narrow() && other == narrow.working() => bail!(
                DType,
                "the operands are {left} and {right}; cast one with `to_dtype`, or ask for {other} with `MatmulOptions::out_dtype`"
            ),
            None => bail!(DType, "the operands are {left} and {right}; cast them to one numeric dtype with `to_dtype`"),
        }
    }
}

/// Matrix products. Dense operands are read in place in any layout, and a new result is contiguous.
///
/// Each sum follows the order that `docs/numerics.md` fixes, with f16 and bf16 multiplying and adding in f32. Integers
/// wrap. It is an error if the operands differ in dtype or device, are bool, or have shapes that do not fit. A sparse
/// right operand follows [the sparse rules](crate::SparseTensor::matmul).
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
        named("bmm", || self.bmm_with(other, MatmulOptions::new()))
    }

    /// [`bmm`](Self::bmm) with options.
    #[track_caller]
    pub fn bmm_with(&self, other: impl Factor, options: MatmulOptions) -> Result<Self> {
        named("bmm_with", || {
            Product::check_batched(self.shape(), &other.extents()?).and_then(|()| self.matmul_with(other, options))
        })
    }

    /// `[.., M, K] × [.., K, N] → [.., M, N]`, where the leading dimensions broadcast.
    ///
    /// A vector stands for a row on the left and for a column on the right, and the result lacks that dimension.
    #[track_caller]
    pub fn matmul(&self, other: &impl Factor) -> Result<Self> {
        self.device().call("matmul", || other.multiplied(self, None, MatmulOptions::new()))
    }

    /// [`matmul`](Self::matmul) with options.
    #[track_caller]
    pub fn matmul_with(&self, other: impl Factor, options: MatmulOptions) -> Result<Self> {
        self.device().call("matmul_with", || other.multiplied(self, None, options))
    }

    /// Writes [`matmul`](Self::matmul)'s result to `out`, which has its shape and any layout.
    ///
    /// As in any write, `out` must not overlap itself, and a dense operand that overlaps it may be copied first.
    /// A dense product with K over 4,096 is summed in working memory: one result for each 4,096 terms, and their total.
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let x = Tensor::arange(4, DType::I32, &device)?.view([2, 2])?;
    /// let wide = Tensor::zeros([2, 3], DType::I32, &device)?;
    /// x.matmul_into(&x, &wide.narrow(1, 1, 2)?)?;
    /// assert_eq!(wide.to_vec::<i32>()?, [0, 2, 3, 0, 6, 11]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn matmul_into(&self, other: &impl Factor, out: &Self) -> Result<()> {
        named("matmul_into", || self.matmul_into_with(other, out, MatmulOptions::new()))
    }

    /// [`matmul_into`](Self::matmul_into) with options.
    #[track_caller]
    pub fn matmul_into_with(&self, other: impl Factor, out: &Self, options: MatmulOptions) -> Result<()> {
        self.device().call("matmul_into_with", || other.multiplied(self, Some(out), options).map(drop))
    }

    /// The destination of a product with this factor: `out`, once it has been checked, or else a new unwritten tensor.
    pub(crate) fn product_target(&self, shapes: &Product, dtype: DType, out: Option<&Self>) -> Result<Self> {
        let Some(out) = out else { return Self::unwritten(shapes.result.clone(), dtype, self.device()) };
        if out.shape() != shapes.result.shape() {
            bail!(Shape, "the product has shape {:?}, and `out` has {:?}", shapes.result.shape(), out.shape());
        }
        self.device().check_same(out.device())?;
        out.check_write(dtype, out.shape()).map(|()| out.alias())
    }

    /// Prepares an operand of a product into `out`. It is copied if it may overlap `out`, a vector gains the dimension
    /// `missing`, and the batches are broadcast to `shape`.
    pub(crate) fn as_matrices(&self, missing: usize, shape: &[usize], out: &Self) -> Result<Self> {
        let copied = self.copy_if_overlapping(out)?;
        let this = copied.as_ref().unwrap_or(self);
        let layout = if this.rank() == 1 { &this.layout.unsqueeze(missing as i128)? } else { &this.layout };
        Ok(this.with_layout(layout.broadcast_to(shape)?))
    }
}

impl Expr {
    /// [`Tensor::matmul`] of the expression's values, which are stored first.
    #[track_caller]
    pub fn matmul(self, other: impl Factor) -> Result<Tensor> {
        named("matmul", || self.into_tensor()?.matmul(&other))
    }
}

impl sealed::Factor for Expr {
    fn extents(&self) -> Result<PerDim<usize>> {
        Ok(self.compile(None)?.shape)
    }

    fn multiplied(&self, left: &Tensor, out: Option<&Tensor>, options: MatmulOptions) -> Result<Tensor> {
        left.device().check_same(self.compile(None)?.device()?)?;
        self.clone().into_tensor()?.multiplied(left, out, options)
    }
}

impl sealed::Factor for Tensor {
    fn extents(&self) -> Result<PerDim<usize>> {
        Ok(self.shape().into())
    }

    fn multiplied(&self, left: &Self, out: Option<&Self>, options: MatmulOptions) -> Result<Self> {
        let (factors, device) = ([left.dtype(), self.dtype()], left.device());
        device.check_same(self.device())?;
        let [widened, dtype] = options.dtypes(factors)?;
        let shapes @ Product { m, k, n, .. } = Product::of(left.shape(), self.shape())?;
        let ([widen, _], [_, finish], numel) =
            (widen_and_finish(widened)?, widen_and_finish(dtype)?, shapes.result.numel());
        // Products of integers and of f16 values are exact, so rounding them changes nothing.
        let is_fused = options.fused && dtype.is_float() && factors != [DType::F16; 2];
        let multiply = |dst: &Self, finish: &Function| {
            let left = left.as_matrices(0, &shapes.batch_of([m, k]), dst)?;
            let right = self.as_matrices(1, &shapes.batch_of([k, n]), dst)?;
            let shape = shapes.batch_of([m, n]);
            let dst = if dst.layout.has_shape(&shape) { dst } else { &dst.view(&shape[..])? };
            let (dst, operands) = (dst.operand(), [left.operand(), right.operand()]);
            device.run(&Op::matmul(Matmul { dst, operands, widen, finish, is_fused }))
        };
        if k <= MATMUL_CHUNK || numel == 0 {
            let out = self.product_target(&shapes, dtype, out)?;
            return if k == 0 || numel == 0 { out.fill_(0) } else { multiply(&out, finish) }.map(|()| out);
        }

        let out = out.map(|out| self.product_target(&shapes, dtype, Some(out))).transpose()?;
        let partials = Self::unwritten(Layout::of(&[k.div_ceil(MATMUL_CHUNK), numel])?, dtype.working(), device)?;
        multiply(&partials.select(0, 0)?, Function::identity(dtype.working()))?;
        let sums = Reduction::new(partials.expr(), 0, false)?
            .run(partials.expr(), Primitive::Add, |sum| sum.to_dtype(dtype))?
            .with_layout(shapes.result);
        match out {
            Some(out) => out.assign(sums).map(|()| out),
            None => Ok(sums),
        }
    }
}
