//! Puts a kernel's CUDA C++ together from the files in `kernels/`.

use crate::plan::gpu::Kernel;

/// `#line` makes compiler errors, profilers and sanitizers name the real file and line.
macro_rules! kernels {
    ($($name:literal),+) => {
        concat!($("#line 1 \"kernels/", $name, "\"\n", include_str!(concat!("../../kernels/", $name))),+)
    };
}

/// The source, whose entry point has the name of the kernel's family.
pub(super) fn source(kernel: Kernel) -> String {
    let constants = kernel.constants().into_iter().chain([("UNIT", kernel.unit())]);
    let mut source: String = constants.map(|(name, value)| format!("#define {name} {value}u\n")).collect();
    source += &format!("#define NAME {}\n", kernel.family());
    source += kernels!("launch.cuh");
    if let Some(dtype) = kernel.dtype() {
        source += &format!("#define DTYPE {dtype}\n");
        source += kernels!("number.cuh");
    }
    source += match kernel {
        Kernel::Copy { .. } => kernels!("strided.cuh", "copy.cu"),
        Kernel::Transpose { .. } => kernels!("strided.cuh", "transpose.cu"),
        Kernel::SparseColumns { .. } => kernels!("pieces.cuh", "product.cuh", "sparse_columns.cu"),
        Kernel::SparseStream { .. } => kernels!("pieces.cuh", "product.cuh", "sparse_stream.cu"),
        Kernel::SparseMerge { .. } => kernels!("pieces.cuh", "sparse_merge.cu"),
    };
    source
}
