//! The library's own functions of f32 and f64, for a CPU body or any other Rust code.
//!
//! They give the same bits as the tensor ops, and as the `exact_` helpers in WGSL and CUDA. Rust's own `exp` depends on
//! the platform, and its `min` ignores a NaN. Rust's operators, `sqrt`, `floor`, `ceil`, `round_ties_even` and `as` are
//! already exact.
//!
//! ```
//! use lockstride::{Device, Tensor, kernel::exact};
//!
//! let x = Tensor::full((), 0.7f32, &Device::best()?)?;
//! assert_eq!(x.tanh()?.item::<f32>()?, exact::tanh(0.7f32));
//! # Ok::<(), lockstride::Error>(())
//! ```

use crate::{
    base::numerics::Number,
    ir::{
        Maths,
        maths::{Code, Visitor, Word},
    },
};

/// f32 or f64.
pub trait Float: sealed::Float {}

impl<T: sealed::Float> Float for T {}

mod sealed {
    /// Keeps the library's own traits out of the public bounds.
    pub trait Float: Copy {
        fn apply(self, other: Self, function: Function) -> Self;
    }

    #[derive(Debug)]
    pub struct Function(pub(super) super::Function);
}

#[derive(Debug)]
enum Function {
    Maths(Maths),
    Minimum,
    Maximum,
}

struct On<W>([W; 2]);

impl<W: Word> Visitor for On<W> {
    type Output = W;

    #[inline]
    fn visit<C: Code>(self) -> W {
        C::of(self.0)
    }
}

macro_rules! floats {
    ($($type:ty)+) => {$(
        impl sealed::Float for $type {
            #[inline]
            fn apply(self, other: Self, function: sealed::Function) -> Self {
                Number::canonical(match function.0 {
                    Function::Maths(maths) => Self::from_bits(maths.visit(On([self, other].map(Self::to_bits)))),
                    Function::Minimum => self.least(other),
                    Function::Maximum => self.greatest(other),
                })
            }
        }
    )+};
}
floats!(f32 f64);

macro_rules! functions {
    ($($name:ident($($operand:ident),+) $function:expr;)+) => {$(
        #[doc = concat!("As [`Tensor::", stringify!($name), "`](crate::tensor::Tensor::", stringify!($name), ").")]
        #[inline]
        pub fn $name<T: Float>($($operand: T),+) -> T {
            let operands = [$($operand),+];
            operands[0].apply(operands[operands.len() - 1], sealed::Function($function))
        }
    )+};
}

functions! {
    exp(x) Function::Maths(Maths::Exp);
    log(x) Function::Maths(Maths::Log);
    sin(x) Function::Maths(Maths::Sin);
    cos(x) Function::Maths(Maths::Cos);
    tan(x) Function::Maths(Maths::Tan);
    tanh(x) Function::Maths(Maths::Tanh);
    sigmoid(x) Function::Maths(Maths::Sigmoid);
    erf(x) Function::Maths(Maths::Erf);
    pow(base, exponent) Function::Maths(Maths::Pow);
    minimum(a, b) Function::Minimum;
    maximum(a, b) Function::Maximum;
}
