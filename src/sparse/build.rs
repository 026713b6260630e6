//! Building sparse tensors from coordinates, codes and dense tensors, on the device.

use super::{
    Pattern, SparseTensor, copying, copying_async,
    order::{self, Coordinates, Word},
};
use crate::{
    base::{
        args::{Int, Ints},
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{self, Layout, PerDim},
    },
    observe::copies::Reason,
    runtime::Device,
    tensor::{
        Tensor,
        expr::Expr,
        index::{self, Marks, Outlier, Segments, check_count},
    },
};

/// Building. Operands are read in any layout, and no later write to them reaches the result.
///
/// Each call waits for the device, to learn a count or whether the input is valid. No entry passes through the host.
impl SparseTensor {
    /// Builds a tensor from coordinates: `indices` is `[rank, entries]`, i32 or i64, and `values` is
    /// `[entries]`, of any dtype. Entries come in any order, and duplicates add up in the order in which they came.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index), naming the entry, if an index lies outside `shape`.
    /// Also if the shapes do not fit, or the two tensors are on different devices.
    #[doc(alias = "sparse_coo_tensor")]
    #[track_caller]
    pub fn from_coo(indices: &Tensor, values: &Tensor, shape: impl Ints) -> Result<Self> {
        complete(Self::from_coo_async(indices, values, shape))
    }

    /// The `async` form of [`from_coo`](Self::from_coo).
    #[track_caller]
    pub fn from_coo_async(indices: &Tensor, values: &Tensor, shape: impl Ints) -> impl Future<Output = Result<Self>> {
        values.device().call_async("from_coo", async move {
            let shape = layout::extents(&shape.list())?;
            Self::check_listed(indices, values, &shape)?;
            if let Some((word, is_ordered)) = order::linearised(indices, &shape).await? {
                let at = |places: Option<&Tensor>| {
                    let indices = places.map_or(Ok(indices.alias()), |places| indices.taken(1, places))?;
                    let list =
                        |dim: usize| indices.select(0, dim)?.expr().to_dtype(index::dtype_for(shape[dim])).packed();
                    (0..shape.len()).map(list).collect()
                };
                let merged = Self::merged_by(&shape, (!is_ordered).then(|| vec![word]), at, values);
                return copying_async(values.dtype(), values.numel(), merged).await;
            }
            let mut coordinates = Vec::new();
            for dim in 0..shape.len() {
                coordinates.push(checked(&indices.select(0, dim)?, dim, &shape).await?);
            }
            copying_async(values.dtype(), values.numel(), Self::merged(&shape, coordinates, values)).await
        })
    }

    /// Checks all about the arguments of [`from_coo`](Self::from_coo) but the values of the indices.
    pub(crate) fn check_listed(indices: &Tensor, values: &Tensor, shape: &[usize]) -> Result<()> {
        indices.device().check_same(values.device())?;
        if values.rank() != 1 || indices.shape() != [shape.len(), values.numel()] {
            bail!(
                Shape,
                "shape {shape:?} needs indices of shape [{}, n] and values of shape [n], not {:?} and {:?}",
                shape.len(),
                indices.shape(),
                values.shape()
            );
        }
        check_count(values.numel(), "entries")?;
        index::check_dtype(indices, "indices")
    }

    /// One-hot encodes a tensor of codes. The result has one more dimension, with a 1 of `dtype` at each code.
    ///
    /// Codes are integers or whole floats, from 0 up to but not including `classes`.
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, SparseTensor, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let codes = Tensor::from_slice(&[2f64, 0.], 2, &device)?;
    /// let one_hot = SparseTensor::one_hot(&codes, 3, DType::F32)?;
    /// assert_eq!(one_hot.to_dense()?.to_vec::<f32>()?, [0., 0., 1., 1., 0., 0.]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index), with the place and the value, for any other code, NaN included.
    #[track_caller]
    pub fn one_hot(codes: &Tensor, classes: impl Int, dtype: DType) -> Result<Self> {
        complete(Self::one_hot_async(codes, classes, dtype))
    }

    /// The `async` form of [`one_hot`](Self::one_hot).
    #[track_caller]
    pub fn one_hot_async(codes: &Tensor, classes: impl Int, dtype: DType) -> impl Future<Output = Result<Self>> {
        codes.device().call_async("one_hot", async move {
            let (device, count) = (codes.device(), codes.numel());
            let sizes: PerDim<_> = codes.shape().iter().map(|&size| size as i128).chain([classes.wide()]).collect();
            let (shape, classes) = (layout::extents(&sizes)?, classes.wide() as usize);
            if codes.dtype() == DType::Bool {
                bail!(DType, "codes are integers or whole floats, not bool; cast them with `to_dtype`");
            }
            check_count(count, "entries")?;
            let code = codes.expr().to_dtype(DType::I64);
            let is_whole = code.clone().to_dtype(codes.dtype()).eq(codes);
            let is_valid = is_whole.logical_and(code.clone().ge(0)).logical_and(code.clone().lt(classes));
            let last = is_valid.where_cond(code, -1).to_dtype(index::dtype_for(classes)).packed()?;
            if let Some(Outlier { place, .. }) = Outlier::first(&last, classes).await? {
                let code = index::number_at(codes, &place).await?;
                bail!(Index, "the code {code}, at {place:?}, is not a whole number from 0 and below {classes}");
            }
            let along = |dim: usize| {
                let dims = (0..codes.rank()).map(|at| (sizes[at], i128::from(at == dim))).collect::<PerDim<_>>();
                let places = Expr::position(Layout::from_dims(&dims, 0)?).to_dtype(DType::I32);
                Tensor::generate(codes.shape(), device, |_| Ok(places))?.view(count)
            };
            let coordinates = (0..codes.rank()).map(along).chain([last.view(count)]).collect::<Result<_>>()?;
            Ok(Self::new(Pattern::new(&shape, count, coordinates, device)?, Tensor::ones(count, dtype, device)?))
        })
    }

    /// The identity matrix with `n` rows, such as a graph's self loops.
    #[track_caller]
    pub fn eye(n: impl Int, dtype: DType, device: &Device) -> Result<Self> {
        complete(Self::eye_async(n, dtype, device))
    }

    /// The `async` form of [`eye`](Self::eye).
    #[track_caller]
    pub fn eye_async(n: impl Int, dtype: DType, device: &Device) -> impl Future<Output = Result<Self>> {
        device.call_async(
            "eye",
            async move { Self::one_hot_async(&Tensor::arange(n, DType::I64, device)?, n, dtype).await },
        )
    }

    /// The same tensor, stored in its own row-major order. It does not wait.
    ///
    /// No op needs this, since a sparse tensor is always free of duplicates and sorts itself as required. It lets
    /// a transpose stop holding on to its source.
    #[track_caller]
    pub fn coalesce(&self) -> Result<Self> {
        self.device().call("coalesce", || {
            if self.pattern.is_sorted(&self.order) {
                return Ok(self.clone());
            }
            let list = |dim| self.sorted(self.coordinates(dim));
            Ok(Self::new(Pattern::derived(&self.shape, self.nnz(), list, self.device())?, self.values()?))
        })
    }

    /// Sorts the entries and sums the duplicates. The coordinates must be valid and not shared, since the result may
    /// keep them.
    pub(super) async fn merged(shape: &[usize], coordinates: Vec<Tensor>, values: &Tensor) -> Result<Self> {
        let count = values.numel();
        let words = Coordinates {
            dims: coordinates.iter().zip(shape.iter().copied()).collect(),
            count,
            device: values.device(),
        }
        .words()?;
        let is_ordered =
            count < 2 || index::first_where(order::rises(&words)?.logical_not(), &[count - 1]).await?.is_none();
        let at = |places: Option<&Tensor>| {
            coordinates.iter().map(|list| places.map_or(Ok(list.alias()), |places| list.taken(0, places))).collect()
        };
        Self::merged_by(shape, (!is_ordered).then_some(words), at, values).await
    }

    /// Sorts the entries by their `words`, which are `None` if they are distinct and in order, and sums the duplicates.
    /// `coordinates` gives those of the entries at some places, or of all.
    async fn merged_by(
        shape: &[usize],
        words: Option<Vec<Word>>,
        coordinates: impl Fn(Option<&Tensor>) -> Result<Vec<Tensor>>,
        values: &Tensor,
    ) -> Result<Self> {
        let (device, dtype, count) = (values.device(), values.dtype(), values.numel());
        let build = |places, values: Tensor| {
            Ok(Self::new(Pattern::new(shape, values.numel(), coordinates(places)?, device)?, values))
        };
        let Some(words) = words else { return build(None, values.expr().packed()?) };
        let (places, words) = order::sorted(words)?;
        let (runs, sorted) = (Marks::of_runs(&places, order::rises(&words)?).await?, values.taken(0, &places)?);
        drop(words);
        if runs.count == count {
            return build(Some(&places), sorted);
        }
        let (firsts, is_alone) = (runs.places()?, runs.lengths()?.eq(1));
        let segments = Segments::new(runs.bounds, count, count - runs.count + 1).await?;
        let sums = segments.sum(&sorted.to_dtype(dtype.working())?).await?;
        // An entry with no duplicate keeps its bits.
        let merged = is_alone.where_cond(sorted.taken(0, &firsts)?, sums.expr().to_dtype(dtype)).packed()?;
        build(Some(&places.taken(0, &firsts)?), merged)
    }
}

impl Tensor {
    /// The elements that are not zero, as a sparse tensor. It waits for the device, to learn how many there are.
    #[track_caller]
    pub fn to_sparse(&self) -> Result<SparseTensor> {
        complete(self.to_sparse_async())
    }

    /// The `async` form of [`to_sparse`](Self::to_sparse).
    #[track_caller]
    pub fn to_sparse_async(&self) -> impl Future<Output = Result<SparseTensor>> {
        self.device().call_async("to_sparse", async move {
            let (count, coordinates) = self.support().await?;
            let values = copying(Reason::Requested, self.dtype(), count, || self.taken_at(&coordinates, count))?;
            Ok(SparseTensor::new(Pattern::new(self.shape(), count, coordinates, self.device())?, values))
        })
    }
}

/// Checks a user's coordinates along `dim`, and returns a copy of them.
pub(super) async fn checked(list: &Tensor, dim: usize, shape: &[usize]) -> Result<Tensor> {
    if let Some(Outlier { place, value }) = Outlier::first(list, shape[dim]).await? {
        bail!(Index, "entry {} has index {value}, which is outside dimension {dim} of shape {shape:?}", place[0]);
    }
    list.expr().to_dtype(index::dtype_for(shape[dim])).packed()
}
