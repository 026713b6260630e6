//! Products in which one factor, or the result, is sparse.

use super::{SparseTensor, convert::last_of_matrix};
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{self, Layout, PerDim, Product},
    },
    ir::{Entries, Op, Primitive, Sampled, View},
    runtime::Device,
    tensor::{
        MatmulOptions, Tensor,
        expr::{Expr, Reduction, widen_and_finish},
        index::{self, Reduce, check_alike, check_count},
        sealed,
    },
};

/// Which factor is sparse.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

/// Products, in f16, bf16, f32, f64, i32 or i64. The dense operand is read in place in any layout.
///
/// Absent entries contribute nothing, even against NaN or infinity. Each sum follows one written order, so its bits
/// do not depend on the device, the layout, or the other rows and columns. f16 and bf16 multiply and add in f32.
///
/// The first product in each orientation compresses the pattern, and may wait for the device. Each fails if the
/// operands differ in dtype or device, or if their shapes do not fit. [`Tensor::matmul`] takes a sparse right factor.
impl SparseTensor {
    /// `[B, M, K] × [B, K, N] → [B, M, N]`, one product per batch.
    #[track_caller]
    pub fn bmm(&self, dense: &Tensor) -> Result<Tensor> {
        complete(self.bmm_async(dense))
    }

    /// The `async` form of [`bmm`](Self::bmm).
    #[track_caller]
    pub fn bmm_async(&self, dense: &Tensor) -> impl Future<Output = Result<Tensor>> {
        self.device().call_async("bmm", async move {
            Product::check_batched(self.shape(), dense.shape())?;
            self.product(Side::Left, dense, None, Reduce::Sum).await
        })
    }

    /// `[.., M, K] × [.., K, N] → [.., M, N]`, contiguous. The leading dimensions of either side broadcast, uncopied.
    ///
    /// A vector stands for a row on the left and for a column on the right, and the result lacks that dimension.
    #[doc(alias = "mm", alias = "mv", alias = "spmm", alias = "spmv")]
    #[track_caller]
    pub fn matmul(&self, dense: &Tensor) -> Result<Tensor> {
        complete(self.matmul_async(dense))
    }

    /// The `async` form of [`matmul`](Self::matmul).
    #[track_caller]
    pub fn matmul_async(&self, dense: &Tensor) -> impl Future<Output = Result<Tensor>> {
        self.device().call_async("matmul", self.product(Side::Left, dense, None, Reduce::Sum))
    }

    /// As [`matmul`](Self::matmul), where each row's products are combined by `reduce` and not summed. A mean divides by the row's number
    /// of entries, and a row with none gives 0.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Reduce, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let graph = Tensor::from_slice(&[1f32, 1., 0., 0.], [2, 2], &device)?.to_sparse()?;
    /// let features = Tensor::from_slice(&[-2f32, -4.], 2, &device)?;
    /// assert_eq!(graph.matmul_reduce(&features, Reduce::Amax)?.to_vec::<f32>()?, [-2., 0.]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn matmul_reduce(&self, dense: &Tensor, reduce: Reduce) -> Result<Tensor> {
        complete(self.matmul_reduce_async(dense, reduce))
    }

    /// The `async` form of [`matmul_reduce`](Self::matmul_reduce).
    #[track_caller]
    pub fn matmul_reduce_async(&self, dense: &Tensor, reduce: Reduce) -> impl Future<Output = Result<Tensor>> {
        self.device().call_async("matmul_reduce", async move {
            reduce.check(check_factors([(self.dtype(), self.device()), (dense.dtype(), dense.device())])?)?;
            if reduce == Reduce::Mean && dense.dtype().is_narrow() {
                // The sums must not be rounded before they are divided, and could overflow f16.
                let (this, dense) = (self.to_dtype(DType::F32)?, dense.to_dtype(DType::F32)?);
                return this.reduced_product(&dense, reduce).await?.to_dtype(self.dtype());
            }
            self.reduced_product(dense, reduce).await
        })
    }

    /// Writes [`matmul`](Self::matmul)'s result to `out`, which has its shape and any layout.
    ///
    /// As in any write, a dense operand that overlaps `out` is copied first, and `out` must not overlap itself.
    #[track_caller]
    pub fn matmul_into(&self, dense: &Tensor, out: &Tensor) -> Result<()> {
        complete(self.matmul_into_async(dense, out))
    }

    /// The `async` form of [`matmul_into`](Self::matmul_into).
    #[track_caller]
    pub fn matmul_into_async(&self, dense: &Tensor, out: &Tensor) -> impl Future<Output = Result<()>> {
        self.device().call_async("matmul_into", async move {
            self.product(Side::Left, dense, Some(out), Reduce::Sum).await.map(drop)
        })
    }

    /// Computes `left × right` only at this tensor's entries, and returns it on the same pattern. This tensor's values
    /// are not used.
    ///
    /// `left` is `[.., M, K]` and `right` is `[.., K, N]`, with batches that broadcast to this tensor's. Each entry
    /// has the bits of `(row * column).sum()`, in the dtypes of a product.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let a = Tensor::from_slice(&[0f32, 5., 7., 0.], [2, 2], &device)?.to_sparse()?;
    /// let x = Tensor::from_slice(&[1f32, 10.], [2, 1], &device)?;
    /// // Given the gradient of a.matmul(&x), this is the gradient of a's values.
    /// let gradient = Tensor::from_slice(&[2f32, 3.], [2, 1], &device)?;
    /// assert_eq!(a.sampled_matmul(&gradient, &x.transpose(0, 1)?)?.values()?.to_vec::<f32>()?, [20., 3.]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[doc(alias = "sddmm", alias = "sampled_addmm")]
    #[track_caller]
    pub fn sampled_matmul(&self, left: &Tensor, right: &Tensor) -> Result<Self> {
        let device = self.device();
        device.call("sampled_matmul", || {
            let (dtype, last) = (
                check_factors([left, right].map(|dense| (dense.dtype(), dense.device())))?,
                last_of_matrix(&self.shape)?,
            );
            device.check_same(left.device())?;
            let (batch, [rows, columns]) = (&self.shape[..last - 1], [self.shape[last - 1], self.shape[last]]);
            let fits = |own: &[usize]| layout::broadcast(batch, own).is_ok_and(|both| both[..] == *batch);
            let depth = match (left.shape(), right.shape()) {
                (&[ref a @ .., m, k], &[ref b @ .., depth, n])
                    if [m, k, n] == [rows, depth, columns] && fits(a) && fits(b) =>
                {
                    k
                }
                (left, right) => {
                    bail!(Shape, "the product of shapes {left:?} and {right:?} does not broadcast to {:?}", self.shape)
                }
            };

            if let Some(values) = self.sampled_in_one_op([left, &right.transpose(-2, -1)?])? {
                return Ok(self.holding(values));
            }
            let most = device.target().samples_at_once();
            let (values, step) =
                (index::list(self.nnz(), dtype, device)?, (most / depth.max(1)).max(1).next_power_of_two());
            for start in (0..self.nnz()).step_by(step) {
                let part = |list: &Tensor| list.slice(0, start, start + step, 1);
                let vectors = |dense: &Tensor, dim: usize| {
                    let dims = (0..last - 1).chain([dim]);
                    let shape: PerDim<_> = dims.clone().map(|dim| self.shape[dim]).chain([depth]).collect();
                    let coordinates = dims.map(|dim| part(self.coordinates(dim))).collect::<Result<Vec<_>>>()?;
                    Ok(self.sampled(dense, &coordinates, &shape)?.expr().to_dtype(dtype.working()))
                };
                let terms = vectors(left, last - 1)? * vectors(&right.transpose(-2, -1)?, last)?;
                let sums =
                    Reduction::new(terms.clone(), 1, false)?.run(terms, Primitive::Add, |sum| sum.to_dtype(dtype))?;
                part(&values)?.assign(sums)?;
            }
            Ok(self.holding(values))
        })
    }

    /// The values of a sampled product of factors `[.., M, K]` and `[.., N, K]`, if the device can take it as one op.
    fn sampled_in_one_op(&self, factors: [&Tensor; 2]) -> Result<Option<Tensor>> {
        let (device, dtype, count, last) = (self.device(), factors[0].dtype(), self.nnz(), self.rank() - 1);
        let fits = |len: usize| len <= index::MAX_COUNT && device.target().has_sampled(dtype, len);
        let depth = factors[0].shape()[factors[0].rank() - 1];
        let sizes = factors.map(|factor| factor.layout().span().len());
        if count == 0 || !(1..=Sampled::LONGEST).contains(&depth) || !fits(count) || !sizes.into_iter().all(fits) {
            return Ok(None);
        }
        let rows_of = |side: usize| {
            let dense =
                (factors[side].rank()..self.rank()).try_fold(factors[side].alias(), |dense, _| dense.unsqueeze(0))?;
            let coordinates =
                Vec::from_iter((0..last - 1).chain([last - 1 + side]).map(|dim| self.coordinates(dim).alias()));
            dense.rows_at(&coordinates, count)
        };
        let ([left, left_rows], [right, right_rows]) = (rows_of(0)?, rows_of(1)?);
        if [&left_rows, &right_rows].iter().any(|rows| rows.dtype() != DType::I32) {
            return Ok(None);
        }
        let widened = || Expr::argument(dtype).to_dtype(dtype.working());
        let (term, [_, finish]) = (&(widened() * widened()).compile(None)?.function, widen_and_finish(dtype)?);
        let (factors, rows) = ([left.operand(), right.operand()], [left_rows.buffer(), right_rows.buffer()]);
        let run = |dst: View<'_>| device.run(&Op::sampled(Sampled { dst, factors, rows, term, finish }));
        Tensor::produce(Layout::of(&[count])?, dtype, device, run).map(Some)
    }

    async fn product(&self, side: Side, dense: &Tensor, out: Option<&Tensor>, reduce: Reduce) -> Result<Tensor> {
        let mut factors = [(self.dtype(), self.device(), self.shape()), (dense.dtype(), dense.device(), dense.shape())];
        factors.rotate_left(usize::from(side == Side::Right));
        check_factors(factors.map(|(dtype, device, _)| (dtype, device)))?;
        let shapes @ Product { m, k, n, .. } = Product::of(factors[0].2, factors[1].2)?;
        let out = dense.product_target(&shapes, dense.dtype(), out)?;
        if out.numel() == 0 {
            return Ok(out);
        }
        let matrices = out.view(&shapes.batch_of([m, n])[..])?;
        match side {
            Side::Left => {
                self.multiply(&dense.as_matrices(1, &shapes.batch_of([k, n]), &out)?, &matrices, reduce).await?
            }
            // `dense × sparse` is computed as `(sparseᵀ × denseᵀ)ᵀ`.
            Side::Right => {
                let (dense, this) = (
                    dense.as_matrices(0, &shapes.batch_of([m, k]), &out)?,
                    self.transpose(-1, -(self.rank().min(2) as i64))?,
                );
                this.multiply(&dense.transpose(-2, -1)?, &matrices.transpose(-2, -1)?, reduce).await?
            }
        }
        Ok(out)
    }

    async fn reduced_product(&self, dense: &Tensor, reduce: Reduce) -> Result<Tensor> {
        let totals = self.product(Side::Left, dense, None, reduce).await?;
        if reduce == Reduce::Sum || totals.numel() == 0 {
            return Ok(totals);
        }
        let last = self.rank() - 1;
        let counts = self.pattern.lengths(&self.order, last)?.view(&self.shape[..last])?;
        let counts = if dense.rank() > 1 { counts.unsqueeze(-1)? } else { counts }.expr();
        let result = reduce.finish(reduce.term(totals.expr(), dense.dtype()), counts.clone(), dense.dtype());
        totals.assign(counts.gt(0).where_cond(result, 0)).map(|()| totals)
    }

    /// `out = self × dense`. `dense` and `out` already have every batch dimension of the result.
    async fn multiply(&self, dense: &Tensor, out: &Tensor, reduce: Reduce) -> Result<()> {
        let (last, batches) = (self.rank() - 1, out.rank() - 2);
        check_count(self.shape[last], "terms in a row of the sparse operand")?;
        // A batch over which this tensor is broadcast only gives it more columns to multiply.
        let is_own = |&dim: &usize| (dim + self.rank()).checked_sub(out.rank()).is_some_and(|own| self.shape[own] > 1);
        let (own, shared): (PerDim<_>, PerDim<_>) = (0..batches).partition(is_own);
        let dims: PerDim<_> = own.iter().copied().chain([batches]).chain(shared).chain([batches + 1]).collect();

        let values = self.compressed_values()?;
        let (rows, columns) = (self.pattern.rows(&self.order, last).await?, self.pattern.columns(&self.order)?);
        let entries = Entries { columns: columns.buffer(), values: values.buffer() };
        rows.multiply(reduce.combine(), &out.permute(&dims[..])?, &dense.permute(&dims[..])?, own.len(), Some(entries))
            .await
    }
}

impl sealed::Factor for SparseTensor {
    fn extents(&self) -> Result<PerDim<usize>> {
        Ok(self.shape.clone())
    }

    fn multiplied(&self, left: &Tensor, out: Option<&Tensor>, options: MatmulOptions) -> Result<Tensor> {
        if options.fused {
            bail!(Unsupported, "only a product of two dense tensors can be fused, and this factor is sparse");
        }
        if options.out_dtype.is_some_and(|dtype| dtype != self.dtype()) {
            bail!(
                Unsupported,
                "only a product of two dense tensors can have another `out_dtype`, and this factor is sparse"
            );
        }
        complete(self.product(Side::Right, left, out, Reduce::Sum))
    }
}

pub(crate) fn check_factors(factors: [(DType, &Device); 2]) -> Result<DType> {
    match check_alike(factors)?.0 {
        dtype if !dtype.is_float() && dtype != dtype.working() => {
            bail!(DType, "a sparse product does not take {dtype}; cast with `to_dtype`")
        }
        dtype => Ok(dtype),
    }
}
