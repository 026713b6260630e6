//! The transcendental functions, each written once from exactly rounded float steps and integer steps. The CPU backend
//! calls them directly, and the planner emits their traced programs for wgpu and CUDA.
//!
//! A function is generic over a [`Word`]. On plain integers it is the CPU's code, which the compiler vectorises. On a
//! [`Traced`](traced) word it records a program of the scalar language, which the other backends emit.
//!
//! A function computes every case and selects, so a step may see garbage that is then dropped. Its only branches are
//! shortcuts for a CPU's vector in which no element has a special case. In the case that is kept, no float step meets
//! an infinity or a NaN, and a subnormal only where 0 would do as well. So a device that flushes subnormals can use
//! its own arithmetic unguarded.

mod circular;
mod exponential;
mod logarithm;
#[rustfmt::skip]
pub(super) mod tables;
#[cfg(test)]
mod tests;
mod traced;
mod word;

pub(crate) use self::word::Word;

/// Defines [`Maths`] with one variant per function, and a [`Code`] type for each.
macro_rules! functions {
    ($($variant:ident = $module:ident::$name:ident($($operand:ident),+);)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Maths {
            $($variant),+
        }

        impl Maths {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),+];

            pub(crate) fn name(self) -> String {
                format!("{self:?}").to_lowercase()
            }

            pub(crate) fn operands(self) -> usize {
                match self {
                    $(Self::$variant => [$(stringify!($operand)),+].len()),+
                }
            }

            /// Calls `visitor` with this function's [`Code`] type.
            pub(crate) fn visit<V: Visitor>(self, visitor: V) -> V::Output {
                $(
                    struct $variant;

                    impl Code for $variant {
                        #[inline(always)]
                        fn of<W: Word>(operands: [W; 2]) -> W {
                            let [$($operand,)+ ..] = operands;
                            $module::$name($(word::Float($operand)),+).0
                        }
                    }
                )+
                match self {
                    $(Self::$variant => visitor.visit::<$variant>()),+
                }
            }
        }
    };
}

functions! {
    Exp = exponential::exp(x);
    Log = logarithm::log(x);
    Sin = circular::sin(x);
    Cos = circular::cos(x);
    Tanh = exponential::tanh(x);
    Sigmoid = exponential::sigmoid(x);
    Erf = exponential::erf(x);
    Pow = logarithm::pow(x, y);
    Tan = circular::tan(x);
    Phi = exponential::phi(x);
}

/// One function as a type, so that a generic loop is compiled separately for each.
pub(crate) trait Code {
    /// Evaluates the function on the bits of f32 or f64. A function of one operand ignores the second. The bits of a
    /// NaN are unspecified.
    fn of<W: Word>(operands: [W; 2]) -> W;
}

pub(crate) trait Visitor {
    type Output;

    fn visit<C: Code>(self) -> Self::Output;
}
