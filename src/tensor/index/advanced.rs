//! NumPy's advanced indexing: by masks, and by index tensors of any rank in which negative indices count from the end.

use super::{Checked, check_count, check_dtype, prepared::Update};
use crate::{
    base::{
        args::Int,
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{self, Layout, PerDim},
    },
    tensor::{Tensor, expr::Expr},
};

/// What a list of indices selects from a tensor.
struct Selection {
    /// A view whose first dimension `rows` indexes, and which has the dimensions that are not indexed after it.
    table: Tensor,
    rows: Tensor,
    /// The shape of the result, and the place in it of the indices' own dimensions.
    shape: PerDim<usize>,
    place: usize,
}

/// Indexing as in NumPy and PyTorch, where `x[rows, :, columns]` is `x.index(&[Some(&rows), None, Some(&columns)])`.
///
/// Each item is a tensor of i32 or i64 that indexes one dimension, a bool mask that covers as many dimensions as it has, or `None`
/// for a whole dimension. The index tensors broadcast together, and a negative index counts from the end. Their shape takes the place of
/// the dimensions that they index, or comes first if a `None` lies between two of them.
///
/// Indices are checked as in [`index_select`](Self::index_select). A mask makes the call wait for the device, to learn its count.
///
/// ```
/// # use lockstride::{Backend, DType, Device, Tensor};
/// # let device = Device::new(Backend::Cpu)?;
/// let x = Tensor::arange(6, DType::I32, &device)?.view([2, 3])?;
/// let ends = Tensor::from_slice(&[0, -1], 2, &device)?;
/// assert_eq!(x.index(&[&ends, &ends])?.to_vec::<i32>()?, [0, 5]);
/// assert_eq!(x.index(&[None, Some(&ends)])?.to_vec::<i32>()?, [0, 2, 3, 5]);
///
/// x.index_put_(&[&x.gt(3)?], -1, false)?;
/// assert_eq!(x.to_vec::<i32>()?, [0, 1, 2, 3, -1, -1]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Tensor {
    /// The elements that `indices` select, as a new contiguous tensor.
    #[doc(alias = "take", alias = "getitem")]
    #[track_caller]
    pub fn index<'a>(&self, indices: &[impl Into<Option<&'a Self>> + Copy]) -> Result<Self> {
        complete(self.index_async(indices))
    }

    /// The `async` form of [`index`](Self::index).
    #[track_caller]
    pub fn index_async<'a>(
        &self,
        indices: &[impl Into<Option<&'a Self>> + Copy],
    ) -> impl Future<Output = Result<Self>> {
        let indices: Vec<_> = indices.iter().map(|&index| index.into()).collect();
        self.device().call_async("index", async move { self.selected(&indices).await })
    }

    /// Writes `values`, which broadcast to the shape that [`index`](Self::index) would give, to the elements that `indices` select.
    ///
    /// Where an element is selected twice, the last value wins. With `accumulate`, its values are summed and added to it. As a
    /// [scatter](Self::scatter_) does, it always waits for the device.
    #[doc(alias = "setitem")]
    #[track_caller]
    pub fn index_put_<'a>(
        &self,
        indices: &[impl Into<Option<&'a Self>> + Copy],
        values: impl Into<Expr>,
        accumulate: bool,
    ) -> Result<()> {
        complete(self.index_put_async_(indices, values, accumulate))
    }

    /// The `async` form of [`index_put_`](Self::index_put_).
    #[track_caller]
    pub fn index_put_async_<'a>(
        &self,
        indices: &[impl Into<Option<&'a Self>> + Copy],
        values: impl Into<Expr>,
        accumulate: bool,
    ) -> impl Future<Output = Result<()>> {
        let (indices, values) = (Vec::from_iter(indices.iter().map(|&index| index.into())), values.into());
        self.device().call_async("index_put_", async move { self.put_selected(&indices, values, accumulate).await })
    }

    /// [`index_put_`](Self::index_put_) on a contiguous copy of this tensor.
    #[track_caller]
    pub fn index_put<'a>(
        &self,
        indices: &[impl Into<Option<&'a Self>> + Copy],
        values: impl Into<Expr>,
        accumulate: bool,
    ) -> Result<Self> {
        complete(self.index_put_async(indices, values, accumulate))
    }

    /// The `async` form of [`index_put`](Self::index_put).
    #[track_caller]
    pub fn index_put_async<'a>(
        &self,
        indices: &[impl Into<Option<&'a Self>> + Copy],
        values: impl Into<Expr>,
        accumulate: bool,
    ) -> impl Future<Output = Result<Self>> {
        let (indices, values) = (Vec::from_iter(indices.iter().map(|&index| index.into())), values.into());
        self.device().call_async("index_put", async move {
            let result = self.expr().packed()?;
            result.put_selected(&indices, values, accumulate).await.map(|()| result)
        })
    }

    /// The elements where a bool `mask` is true, as a vector in row-major order. The two broadcast together.
    #[track_caller]
    pub fn masked_select(&self, mask: &Self) -> Result<Self> {
        complete(self.masked_select_async(mask))
    }

    /// The `async` form of [`masked_select`](Self::masked_select).
    #[track_caller]
    pub fn masked_select_async(&self, mask: &Self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("masked_select", async move {
            if mask.dtype() != DType::Bool {
                bail!(DType, "the mask is {}, not bool; make one by comparing, as with `ne(0)`", mask.dtype());
            }
            let shape = layout::broadcast(self.shape(), mask.shape())?;
            self.expand(&shape[..])?.selected(&[Some(&mask.expand(&shape[..])?)]).await
        })
    }

    /// As [`gather`](Self::gather), except that the two broadcast outside `dim`, and a negative index counts from the end.
    #[doc(alias = "take_along_axis")]
    #[track_caller]
    pub fn take_along_dim(&self, index: &Self, dim: impl Int) -> Result<Self> {
        complete(self.take_along_dim_async(index, dim))
    }

    /// The `async` form of [`take_along_dim`](Self::take_along_dim).
    #[track_caller]
    pub fn take_along_dim_async(&self, index: &Self, dim: impl Int) -> impl Future<Output = Result<Self>> {
        let dim = dim.wide();
        self.device().call_async("take_along_dim", async move {
            let dim = layout::dim_of(dim, self.shape())?;
            if index.rank() != self.rank() || self.rank() == 0 {
                bail!(Shape, "shapes {:?} and {:?} must have one rank, above 0", self.shape(), index.shape());
            }
            let [mut own, mut wanted] = [self, index].map(|tensor| PerDim::from_slice(tensor.shape()));
            [own[dim], wanted[dim]] = [1; 2];
            own = layout::broadcast(&own, &wanted)?;
            wanted = own.clone();
            [own[dim], wanted[dim]] = [self, index].map(|tensor| tensor.shape()[dim]);
            let index = Checked::new(self, dim, &self.wrapped(dim, index)?).await?.indices;
            self.expand(&own[..])?.gathered(dim, &index.expand(&wanted[..])?)
        })
    }

    /// The indices with those from the end of `dim` made positive. Any that is out of range keeps its value, for the message.
    pub(crate) fn wrapped(&self, dim: usize, index: &Self) -> Result<Self> {
        self.device().check_same(index.device())?;
        check_dtype(index, "indices that are no bool mask")?;
        let wide = index.with_layout(index.layout().unexpanded()).expr().to_dtype(DType::I64);
        let from_the_end = wide.clone() + self.shape()[dim];
        wide.clone()
            .lt(0)
            .logical_and(from_the_end.clone().ge(0))
            .where_cond(from_the_end, wide)
            .packed()?
            .expand(index.shape())
    }

    async fn selected(&self, indices: &[Option<&Self>]) -> Result<Self> {
        let Selection { table, rows, shape, place } = self.selection(indices, false).await?;
        table.movedim(0, place)?.taken(place, &rows)?.view(&shape[..])
    }

    async fn put_selected(&self, indices: &[Option<&Self>], values: Expr, accumulate: bool) -> Result<()> {
        self.check_write(self.dtype(), self.shape())?;
        let Selection { table, rows, shape, place } = self.selection(indices, true).await?;
        check_count(rows.numel(), "indices")?;
        // As in NumPy, the values may have more leading dimensions, of size 1.
        let extra = values.compile(Some(self.dtype()))?.shape.len().saturating_sub(shape.len());
        let source =
            Self::unwritten(Layout::of(&[&vec![1; extra][..], &shape].concat())?, self.dtype(), self.device())?;
        source.assign(values)?;
        let mut sizes = PerDim::from_slice(&table.shape()[1..]);
        sizes.insert(place, rows.numel());
        let (source, update) =
            (source.view(&sizes[..])?.movedim(place, 0)?, if accumulate { Update::ADD } else { Update::Replace });
        update.apply(&table, &rows, &source, false).await
    }

    /// Checks the indices, without deferring that if `waits` is set.
    async fn selection(&self, indices: &[Option<&Self>], waits: bool) -> Result<Selection> {
        let (mut this, mut dim, mut dims, mut lists) = (self.alias(), 0, PerDim::new(), Vec::new());
        for (at, index) in indices.iter().enumerate() {
            let mask = index.filter(|index| index.dtype() == DType::Bool);
            // A mask of no dimensions selects from a new dimension of size 1.
            this = if mask.is_some_and(|mask| mask.rank() == 0) { this.unsqueeze(dim)? } else { this };
            let covered = dim..dim + mask.map_or(1, |mask| mask.rank().max(1));
            let Some(sizes) = this.shape().get(covered.clone()) else {
                bail!(Index, "index {at} goes past the last dimension of shape {:?}", self.shape());
            };
            if let Some(mask) = mask {
                self.device().check_same(mask.device())?;
                if mask.at_least_1d()?.shape() != sizes {
                    bail!(
                        Shape,
                        "index {at} is a mask of shape {:?}, over dimensions of sizes {sizes:?}",
                        mask.shape()
                    );
                }
                lists.extend(mask.at_least_1d()?.support().await?.1);
            } else if let Some(index) = index {
                let index = this.wrapped(dim, index)?;
                lists.push(
                    if waits {
                        Checked::at_once(&this, dim, &index).await
                    } else {
                        Checked::new(&this, dim, &index).await
                    }?
                    .indices,
                );
            }
            dims.extend(covered.clone().filter(|_| index.is_some()));
            dim = covered.end;
        }

        let own = lists.iter().try_fold(PerDim::new(), |shape, list| layout::broadcast(&shape, list.shape()));
        let own = own.map_err(|error| error.at("the indices"))?;
        let flat = |list: &Self| {
            list.expand(&own[..]).and_then(|list| list.view(-1).or_else(|_| list.expr().packed()?.view(-1)))
        };
        let rest: PerDim<_> = (0..this.rank()).filter(|dim| !dims.contains(dim)).collect();
        let [table, rows] = (this.permute([&dims[..], &rest[..]].concat())?)
            .rows_at(&lists.iter().map(flat).collect::<Result<Vec<_>>>()?, Layout::of(&own)?.numel())?;
        let place =
            dims.first().filter(|_| dims.windows(2).all(|pair| pair[0] + 1 == pair[1])).map_or(0, |&first| first);
        let mut shape: PerDim<_> = rest.iter().map(|&dim| this.shape()[dim]).collect();
        shape.insert_from_slice(place, &own);
        Ok(Selection { table, rows, shape, place })
    }
}
