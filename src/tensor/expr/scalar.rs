//! The public `Scalar`: a number that can change between the replays of a recording.

use std::fmt;

use super::{Expr, graph::Term};
use crate::{
    base::{error::Result, float_mode, literal::Literal},
    ir::Variable,
    observe::call::named,
    runtime::capture,
};

/// A number that a [`Recording`](crate::Recording) reads anew in each replay, such as a learning rate or a position.
///
/// It goes wherever an expression or a [kernel](crate::kernel::Kernel::launch) takes a Rust number, and follows the
/// same rules: it takes the dtype of the other operand, and is an error in arithmetic if an integer dtype cannot hold
/// it exactly. It lives on the host, and is read when the expression runs. Clones share one value.
///
/// ```
/// use lockstride::{DType, Device, Scalar, Tensor};
///
/// let device = Device::best()?;
/// let (positions, last) = (Tensor::arange(4, DType::I32, &device)?, Scalar::new(0));
/// let mut mask = device.capture(|| positions.le(&last))?;
/// last.set(2)?;
/// assert_eq!(mask.replay()?.to_vec::<bool>()?, [true, true, true, false]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[derive(Clone)]
pub struct Scalar(Variable);

/// A Rust number that a [`Scalar`] can hold: a bool, or any common integer or float.
#[allow(private_bounds, reason = "it is sealed")]
pub trait ScalarValue: Sealed {}

trait Sealed {
    fn literal(self) -> Literal;
}

macro_rules! values {
    ($variant:ident($widen:expr): $($type:ty),+) => {$(
        impl ScalarValue for $type {}

        impl Sealed for $type {
            fn literal(self) -> Literal {
                Literal::$variant($widen(self))
            }
        }

        impl From<$type> for Expr {
            fn from(value: $type) -> Self {
                Self::literal(value.literal())
            }
        }
    )+};
}
values!(Integer(|value| value as i128): bool, u8, i8, i16, u16, i32, u32, i64, u64, isize, usize);
values!(Float(float_mode::widened): half::f16, half::bf16, f32, f64);

impl Scalar {
    /// A scalar that holds `value` until it is [set](Self::set).
    pub fn new(value: impl ScalarValue) -> Self {
        Self(Variable::new(value.literal()))
    }

    pub(crate) fn get(&self) -> Literal {
        self.0.get()
    }

    /// Changes the value for later ops and replays. Work that is already queued keeps the old one.
    ///
    /// # Errors
    /// [`Capture`](crate::ErrorKind::Capture) inside a capture, since a replay would not set it again.
    pub fn set(&self, value: impl ScalarValue) -> Result<()> {
        named("Scalar::set", || {
            capture::refuse("a replay would not set the scalar again. Set it before each replay")?;
            self.0.set(value.literal());
            Ok(())
        })
    }
}

impl From<Scalar> for Expr {
    fn from(scalar: Scalar) -> Self {
        Self::of(Term::Variable(scalar.0))
    }
}

impl From<&Scalar> for Expr {
    fn from(scalar: &Scalar) -> Self {
        scalar.clone().into()
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scalar({})", self.0.get())
    }
}
