//! The public calls that write through a view, with their checks for overlap.

use super::Tensor;
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        layout,
    },
    ir::Func,
    observe::{
        call::named,
        copies::{self, Reason},
    },
    runtime::capture,
    tensor::expr::Expr,
};

macro_rules! updates {
    ($($name:ident $func:ident $operator:literal;)+) => {$(
        #[doc = concat!("`self = self ", $operator, " other`.")]
        #[track_caller]
        pub fn $name(&self, other: impl Into<Expr>) -> Result<()> {
            named(stringify!($name), || self.assign(self.expr().apply(Func::$func, [other.into()])))
        }
    )+};
}

/// Writes. They go through any view, show in every view of the storage, and are atomic to other threads.
///
/// The source broadcasts to this tensor's shape and must have its dtype. If it overlaps this tensor, the result is as
/// if it had been copied first. That copy is really made, unless each element is read only at the index where it is
/// written.
///
/// A tensor in which two indices share an element, as after `expand`, gives an
/// [`Overlap`](crate::ErrorKind::Overlap) error, except from `fill_`. A refused write changes nothing.
///
/// ```
/// # use lockstride::{Backend, DType, Device, Tensor};
/// # let device = Device::new(Backend::Cpu)?;
/// let x = Tensor::zeros([2, 2], DType::I32, &device)?;
/// x.select(1, 0)?.fill_(3)?;
/// x.add_(x.t()?)?;
/// assert_eq!(x.to_vec::<i32>()?, [6, 3, 3, 0]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Tensor {
    /// Writes an expression's values. That takes one kernel and no temporary, unless a source overlaps this view or the
    /// expression is too large for one kernel.
    #[track_caller]
    pub fn assign(&self, source: impl Into<Expr>) -> Result<()> {
        let source = source.into();
        named("assign", || {
            let mut values = source.compile(Some(self.dtype()))?;
            values.tensors().try_for_each(|tensor| self.device().check_same(tensor.device()))?;
            self.check_write(values.dtype(), &values.shape)?;
            if self.numel() == 0 {
                return Ok(());
            }
            self.device().atomically(|| {
                values.replace(|source| {
                    let is_safe = source.shares_storage(self)
                        && source.layout.broadcast_to(self.shape())?.coincides_with(&self.layout);
                    if is_safe { Ok(None) } else { source.copy_if_overlapping(self) }
                })?;
                values.write(self.operand(), self.device())
            })
        })
    }

    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        if self.shares_storage(other) {
            return self.layout.may_overlap(&other.layout);
        }
        let is_foreign = self.buffer.foreign().or(other.buffer.foreign()).is_some();
        is_foreign && self.buffer.aliases(self.bytes(), &other.buffer, other.bytes())
    }

    /// A copy of this source, if writing to `dst` might change it.
    pub(crate) fn copy_if_overlapping(&self, dst: &Self) -> Result<Option<Self>> {
        if !self.may_overlap(dst) {
            return Ok(None);
        }
        let distinct = self.with_layout(self.layout.unexpanded());
        distinct.copy_as(distinct.layout.to_dense(), Reason::Overlap)?.expand(self.shape()).map(Some)
    }

    /// Fails unless values of this dtype and shape can be written to this view.
    pub(crate) fn check_write(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.buffer.check_writable()?;
        if dtype != self.dtype() {
            bail!(DType, "the source is {dtype} and the destination {}; cast the source with `to_dtype`", self.dtype());
        }
        if !self.layout.has_shape(shape) && !self.layout.has_shape(&layout::broadcast(self.shape(), shape)?) {
            bail!(Shape, "values of shape {shape:?} do not fit a destination of shape {:?}", self.shape());
        }
        if self.layout.overlaps_itself()? {
            bail!(
                Overlap,
                "the destination, {}, has indices that share an element; write to a `copy` of it",
                self.layout
            );
        }
        Ok(())
    }

    /// Writes a tensor's elements, with all their bits. It may be on [another device](Self::to_device).
    #[track_caller]
    pub fn copy_(&self, source: &Self) -> Result<()> {
        named("copy_", || {
            copies::make(Reason::Requested, self.dtype(), [&source.layout, &self.layout], || {
                if source.device() == self.device() { self.assign(source) } else { self.receive(source) }
            })
        })
    }

    /// Writes a Rust number or a [`Scalar`](crate::Scalar) to every element. Indices may share elements.
    #[track_caller]
    pub fn fill_(&self, value: impl Into<Expr>) -> Result<()> {
        let value = value.into();
        named("fill_", || {
            if !value.is_number() {
                bail!(
                    Argument,
                    "the value must be a Rust number or a `Scalar`; `assign` takes tensors and expressions"
                );
            }
            if self.numel() == 0 {
                return self.assign(value);
            }
            // Write through a view that does not overlap itself, so that no two threads write one element.
            match self.layout.untangled()? {
                (layout, None) => self.with_layout(layout).assign(value),
                (layout, Some(mask)) => {
                    let mask = capture::making_constants(|| Self::from_slice(&mask, mask.len(), self.device()))?;
                    self.with_layout(layout).masked_fill_(mask, value)
                }
            }
        })
    }

    /// Writes `value` where the bool `mask` is true.
    #[track_caller]
    pub fn masked_fill_(&self, mask: impl Into<Expr>, value: impl Into<Expr>) -> Result<()> {
        named("masked_fill_", || self.assign(mask.into().where_cond(value, self)))
    }

    updates! {
        add_ Add "+";
        sub_ Sub "-";
        mul_ Mul "*";
        div_ Div "/";
    }
}
