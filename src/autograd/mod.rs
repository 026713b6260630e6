//! Reverse-mode gradients, with the same bits on every device.
//!
//! A [`Var`] is a tensor that remembers how it was computed. [`Var::new`] marks a tensor whose gradient is wanted, each call on
//! a `Var` adds a step to a *tape*, and [`Var::backward`] walks that tape. [`VarExpr`] and [`SparseVar`] stand beside
//! [`Expr`](crate::Expr) and [`SparseTensor`](crate::SparseTensor) in the same way.
//!
//! ```
//! use lockstride::{Device, Result, Tensor, autograd::{ExprLike, TensorLike, Var}};
//!
//! // One function serves for inference on tensors and for training on variables.
//! fn loss<T: TensorLike>(x: &T, weight: &T) -> Result<T> {
//!     (x.matmul(weight)?.expr() - 1.0).square().sum((), false)
//! }
//!
//! let device = Device::best()?;
//! let (x, weight) = (Tensor::from_slice(&[1f32, 2.], [1, 2], &device)?, Tensor::from_slice(&[3f32, 4.], 2, &device)?);
//! assert_eq!(loss(&x, &weight)?.item::<f32>()?, 100.);
//!
//! let weight = Var::new(weight)?;
//! let gradients = loss(&Var::constant(&x), &weight)?.backward()?;
//! assert_eq!(gradients.get(&weight).expect("the loss depends on it").to_vec::<f32>()?, [20., 40.]);
//! # Ok::<(), lockstride::Error>(())
//! ```
//!
//! Nothing turns a `Var` into a tensor or an expression but [`value`](Var::value), so no gradient is lost by accident:
//!
//! ```compile_fail,E0277
//! # use lockstride::{Tensor, autograd::Var};
//! fn add(x: &Tensor, y: &Var) -> lockstride::Result<Tensor> {
//!     x.add(y)
//! }
//! ```
//!
//! `docs/gradients.md` has each formula, and the order in which the uses of a value are added up.

mod backward;
mod custom;
mod expr;
mod generic;
mod gradcheck;
mod placement;
mod recompute;
mod rules;
mod sparse;
mod tape;
mod trace;

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

#[cfg(feature = "conformance")]
pub(crate) use self::generic::Tagged;
use self::tape::{Kind, Node};
pub(crate) use self::{
    backward::broadcast_dims,
    generic::Holds,
    placement::Placement,
    rules::{ReductionKind, as_rows, positions, product, wide},
    tape::{Input, Share, Step},
};
pub use self::{
    backward::{BackwardOptions, Gradients},
    custom::custom,
    expr::VarExpr,
    generic::{ExprLike, FactorOf, Operators, SparseLike, TensorLike},
    gradcheck::{GradcheckOptions, gradcheck},
    recompute::{recompute, recompute_with},
    sparse::SparseVar,
};
use crate::{
    base::{
        args::Int,
        dtype::{DType, Element},
        error::{Result, bail},
        layout::Layout,
    },
    observe::call::named,
    runtime::Device,
    tensor::{Tensor, digest::Digest},
};

/// A tensor, and the tape of the calls that computed it. A clone is a cheap handle to both.
///
/// It has the methods and operators of [`Tensor`], with the same results and errors, and the functions of [`nn`](crate::nn)
/// take it too. It has none that write in place. Indices are plain tensors.
#[must_use = "no call changes a variable in place"]
pub struct Var {
    value: Tensor,
    /// `None` for a constant.
    node: Option<Arc<Node>>,
}

/// Defines methods that call those of the variable's value.
macro_rules! of_the_value {
    ($type:ident: $($name:ident$(<$generic:ident: $bound:ident>)?($($argument:ident: $given:ty),*) -> $result:ty;)+) => {$(
        #[doc = concat!("[`", stringify!($type), "::", stringify!($name), "`] of the value.")]
        #[track_caller]
        pub fn $name$(<$generic: $bound>)?(&self, $($argument: $given),*) -> $result {
            self.value.$name($($argument),*)
        }
    )+};
}
use of_the_value;

impl Var {
    /// A variable whose gradient is wanted, such as a weight. It shares the tensor's storage.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) unless the tensor holds floats.
    #[doc(alias = "requires_grad_", alias = "leaf")]
    #[track_caller]
    pub fn new(value: Tensor) -> Result<Self> {
        named("Var::new", || {
            if !value.dtype().is_float() {
                bail!(DType, "only floats have gradients, not {}; `Var::constant` takes any tensor", value.dtype());
            }
            Ok(Self { node: Some(Node::of(&value, Kind::Leaf, Step::default())), value })
        })
    }

    /// A variable that gets no gradient, such as an input or a mask. It shares the tensor's storage.
    pub fn constant(value: &Tensor) -> Self {
        Self { value: value.alias(), node: None }
    }

    /// The tensor, without its tape.
    pub fn value(&self) -> &Tensor {
        &self.value
    }

    /// The same value as a constant, through which no gradient flows.
    pub fn detach(&self) -> Self {
        Self::constant(&self.value)
    }

    /// Another handle to the same value and tape, as from `clone`.
    pub fn alias(&self) -> Self {
        self.clone()
    }

    /// Whether it depends on a variable from [`new`](Self::new).
    pub fn requires_grad(&self) -> bool {
        self.node.is_some()
    }

    /// Has [`backward`](Self::backward) keep the gradient of this intermediate result, which it would otherwise free.
    pub fn retain_grad(&self) {
        self.node.iter().for_each(|node| node.is_retained.store(true, Relaxed));
    }

    /// [`Tensor::shares_storage`] of the values.
    pub fn shares_storage(&self, other: &Self) -> bool {
        self.value.shares_storage(&other.value)
    }

    of_the_value! {
        Tensor:
        shape() -> &[usize];
        strides() -> &[isize];
        offset() -> usize;
        layout() -> &Layout;
        size(dim: impl Int) -> Result<usize>;
        rank() -> usize;
        numel() -> usize;
        dtype() -> DType;
        device() -> &Device;
        is_contiguous() -> bool;
        item<T: Element>() -> Result<T>;
        to_vec<T: Element>() -> Result<Vec<T>>;
        digest() -> Result<Digest>;
    }

    fn source(&self) -> tape::Source<'_> {
        self.node.as_ref()
    }
}

impl Clone for Var {
    fn clone(&self) -> Self {
        Self { value: self.value.alias(), node: self.node.clone() }
    }
}

/// Shows the value's layout and the call that made it, so it never waits for the device.
impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Var").field("value", &self.value).field("from", &self.source().map(|node| node.call.0)).finish()
    }
}

/// Prints the value.
impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.value, f)
    }
}
