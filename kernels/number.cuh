// Arithmetic with the bits of plain Rust. The `_rn` intrinsics are never fused or flushed.

using f32 = float;
using f64 = double;
using Number = DTYPE;

__device__ inline f32 add(f32 a, f32 b) { return __fadd_rn(a, b); }
__device__ inline f32 mul(f32 a, f32 b) { return __fmul_rn(a, b); }
__device__ inline f64 add(f64 a, f64 b) { return __dadd_rn(a, b); }
__device__ inline f64 mul(f64 a, f64 b) { return __dmul_rn(a, b); }

// Signed overflow is undefined in C++, and unsigned arithmetic wraps to the same bits.
__device__ inline i32 add(i32 a, i32 b) { return u32(a) + u32(b); }
__device__ inline i32 mul(i32 a, i32 b) { return u32(a) * u32(b); }
__device__ inline i64 add(i64 a, i64 b) { return u64(a) + u64(b); }
__device__ inline i64 mul(i64 a, i64 b) { return u64(a) * u64(b); }

// NVIDIA's NaNs have other bits than the canonical ones. Integer tests leave a compiler no freedom.
__device__ inline f32 canonical(f32 x) {
    u32 bits = __float_as_uint(x);
    return __uint_as_float((bits & 0x7fffffffu) > 0x7f800000u ? 0x7fc00000u : bits);
}

__device__ inline f64 canonical(f64 x) {
    i64 bits = __double_as_longlong(x);
    return __longlong_as_double((bits & 0x7fffffffffffffffll) > 0x7ff0000000000000ll ? 0x7ff8000000000000ll : bits);
}

__device__ inline i32 canonical(i32 x) { return x; }
__device__ inline i64 canonical(i64 x) { return x; }
