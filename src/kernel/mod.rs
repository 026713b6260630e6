//! Your own kernels, which work on any strided view.
//!
//! Give a [`Kernel`] a WGSL body, a CUDA body, a closure for the CPU, or any of them. Each body reads and writes
//! its tensors through accessors that follow their shapes, strides and offsets. Those arrive at run time, so a new
//! size or layout compiles nothing.
//!
//! ```
//! use lockstride::{DType, Device, Tensor, kernel::Kernel};
//!
//! let builder = Kernel::builder("axpy")
//!     .scalar("a", DType::F32)
//!     .input("x", DType::F32, 1)
//!     .output("y", DType::F32, 1)
//!     .wgsl("y_set(id.x, exact_add_f32(exact_mul_f32(a, x_get(id.x)), y_get(id.x)));")
//!     .cpu(|work| {
//!         let (a, x, y) = (work.scalar::<f32>("a")?, work.input::<f32, 1>("x")?, work.output::<f32, 1>("y")?);
//!         work.ids().for_each(|[i, _, _]| y.set([i], a * x.get([i]) + y.get([i])));
//!         Ok(())
//!     });
//! // SAFETY: it touches memory through the accessors alone, and each thread writes its own element.
//! let axpy = unsafe { builder.cuda("y.set(id.x, a * x.get(id.x) + y.get(id.x));") }.build()?;
//!
//! let table = Tensor::from_slice(&[1f32, 10., 2., 20.], [2, 2], &Device::best()?)?;
//! axpy.launch(2, &[&3.0, &table.select(1, 0)?, &table.select(1, 1)?])?; // two columns, in place
//! assert_eq!(table.to_vec::<f32>()?, [1., 13., 2., 26.]);
//! # Ok::<(), lockstride::Error>(())
//! ```
//!
//! # What a body sees
//!
//! | | WGSL | CUDA | Rust |
//! |---|---|---|---|
//! | The thread's index | `id: vec3<u32>` | `uint3 id` | [`Work::ids`] |
//! | Within and of its [workgroup](Builder::workgroup) | `local_id`, `group_id` | the same | |
//! | A scalar `a` | `a` | `a` | [`Work::scalar`] |
//! | An element of `x` | `x_get(i, j)` | `x.get(i, j)` | `x.get([i, j])` |
//! | Writing to an output | `x_set(i, j, value)` | `x.set(i, j, value)` | `x.set([i, j], value)` |
//! | Sizes and strides | `x_size(0)`, `x_stride(0)` | `x.size(0)`, `x.stride(0)` | the same |
//! | The element at a raw offset | `x_at(offset)` | `x.at(offset)` | the same |
//! | A raw pointer to the first element | | `x.data` | |
//!
//! | Dtype | WGSL | CUDA |
//! |---|---|---|
//! | bool | `bool` | `bool` |
//! | u8, u16, u32 | `u32` | `unsigned char`, `unsigned short`, `unsigned` |
//! | i8, i16, i32 | `i32` | `signed char`, `short`, `int` |
//! | i64, u64 | `I64` | `long long`, `unsigned long long` |
//! | f16, bf16, f32 | `f32` | `float` |
//! | f64 | `F64` | `double` |
//!
//! `I64` and `F64` are structs of `bits: vec2<u32>`, low word first, so they work on every device. Names that start
//! with `exact_` or `lockstride` are reserved, and no other name of the library is visible.
//!
//! # The same bits
//!
//! Accessors move values exactly, and store a NaN as the canonical one. The arithmetic and its order are yours.
//! In Rust and CUDA, `+ - * /` and `sqrt` are exact and never fused. **WGSL's float operators and functions are not**,
//! and nor is any vendor's `exp`. The exact helpers have the bits of the library's own ops:
//!
//! - `exact_OP_T(..)` in WGSL and CUDA, where `T` is `f32`, `f64`, `i32` or `i64`, and `OP` is `add`, `sub`, `mul`,
//!   `minimum`, `maximum`, `neg`, `abs`, `eq`, `ne`, `lt`, `le`, `gt` or `ge`. Floats also have `div`, `sqrt`,
//!   `floor`, `ceil`, `round`, `isnan`, `exp`, `log`, `sin`, `cos`, `tanh`, `sigmoid`, `erf` and `pow`.
//! - `exact_T_to_U(x)` casts, as Rust's `as` does.
//! - [`exact`] has those that plain Rust lacks.
//!
//! The promise also ends where one thread writes an element that another uses.
//! `conformance::check` tells whether your bodies agree.

mod builder;
pub mod exact;
mod host;
mod launch;

pub use self::{
    builder::{BodyResult, Builder, OutOfRange},
    host::{Input, Output, Work},
    launch::{Argument, Kernel},
};
