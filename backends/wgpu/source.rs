//! Puts a kernel's WGSL together from the files in `shaders/`.

use crate::{dtype::DType, plan::gpu::Kernel};

macro_rules! shaders {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../shaders/", $name, ".wgsl"))),+)
    };
}

pub(super) fn source(kernel: Kernel) -> String {
    let enable = if kernel.dtype() == Some(DType::F64) { "enable wgpu_f64;\n" } else { "" };
    let constants: String =
        kernel.constants().iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect();
    let unit = match kernel.unit() {
        4 => shaders!("unit/4"),
        8 => shaders!("unit/8"),
        _ => shaders!("unit/16"),
    };
    let number = kernel.dtype().map_or("", |dtype| match dtype {
        DType::I32 => shaders!("number/narrow", "number/i32"),
        DType::I64 => shaders!("number/wide", "number/i64"),
        DType::F32 => shaders!("number/narrow", "number/f32"),
        DType::F64 => shaders!("number/wide", "number/f64"),
    });
    let body = match kernel {
        Kernel::Copy { .. } => shaders!("strided", "copy"),
        Kernel::Transpose { .. } => shaders!("strided", "transpose"),
        Kernel::SparseColumns { .. } => shaders!("pieces", "product", "sparse_columns"),
        Kernel::SparseStream { .. } => shaders!("pieces", "product", "sparse_stream"),
        Kernel::SparseMerge { .. } => shaders!("pieces", "sparse_merge"),
    };
    [enable, &constants, shaders!("launch"), unit, number, body].concat()
}
