// The primitives of the scalar language, which take and return bit patterns. PTX defines each float instruction here as
// IEEE 754 does, and the `_rn` intrinsics are never fused or flushed. A bool is 0 or 1.

#define FUNCTION __device__ __forceinline__

FUNCTION float value(word bits) { return __uint_as_float(bits); }
FUNCTION double value(dword bits) { return __longlong_as_double(bits); }
FUNCTION word bits(float x) { return __float_as_uint(x); }
FUNCTION dword bits(double x) { return __double_as_longlong(x); }

FUNCTION float fused(float a, float b, float c) { return __fmaf_rn(a, b, c); }
FUNCTION double fused(double a, double b, double c) { return __fma_rn(a, b, c); }

#define BITS(T)                                                          \
    FUNCTION T constant_##T(u32 low, u32 high) { return T(u64(high) << 32 | low); } \
    FUNCTION T literal_##T(u32 low, u32 high) { return constant_##T(low, high); } \
    FUNCTION T or_##T(T a, T b) { return a | b; }                        \
    FUNCTION T and_##T(T a, T b) { return a & b; }                       \
    FUNCTION T xor_##T(T a, T b) { return a ^ b; }                       \
    FUNCTION T select_##T(word mask, T a, T b) { return mask ? a : b; }

BITS(word)
BITS(dword)

// Signed overflow is undefined in C++, and unsigned arithmetic wraps to the same bits.
#define INTEGER(I, T)                                                    \
    FUNCTION T add_##I(T a, T b) { return a + b; }                       \
    FUNCTION T sub_##I(T a, T b) { return a - b; }                       \
    FUNCTION T mul_##I(T a, T b) { return a * b; }                       \
    FUNCTION T shiftleft_##I(T a, T by) { return a << (u32(by) % (8 * sizeof(T))); } \
    FUNCTION T shiftright_##I(T a, T by) { return a >> (u32(by) % (8 * sizeof(T))); } \
    FUNCTION T min_##I(T a, T b) { return min(I(a), I(b)); }             \
    FUNCTION T max_##I(T a, T b) { return max(I(a), I(b)); }             \
    FUNCTION T canonical_##I(T a) { return a; }                          \
    FUNCTION word eq_##I(T a, T b) { return a == b; }                    \
    FUNCTION word lt_##I(T a, T b) { return I(a) < I(b); }               \
    FUNCTION word le_##I(T a, T b) { return I(a) <= I(b); }

INTEGER(i32, word)
INTEGER(i64, dword)

// NVIDIA's own `min` ignores a NaN operand, so ours is two selections. They differ only for a NaN or for zeros of
// opposite sign, and ORing their bits is right in both cases.
#define FLOAT(F, T, P, SIGN, INFINITE, QUIET)                                                  \
    FUNCTION T add_##F(T a, T b) { return bits(__##P##add_rn(value(a), value(b))); }           \
    FUNCTION T sub_##F(T a, T b) { return bits(__##P##sub_rn(value(a), value(b))); }           \
    FUNCTION T mul_##F(T a, T b) { return bits(__##P##mul_rn(value(a), value(b))); }           \
    FUNCTION T div_##F(T a, T b) { return bits(__##P##div_rn(value(a), value(b))); }           \
    FUNCTION T fma_##F(T a, T b, T c) { return bits(fused(value(a), value(b), value(c))); }    \
    FUNCTION T quickadd_##F(T a, T b) { return add_##F(a, b); }                                \
    FUNCTION T quickmul_##F(T a, T b) { return mul_##F(a, b); }                                \
    FUNCTION T quickdiv_##F(T a, T b) { return div_##F(a, b); }                                \
    FUNCTION T sqrt_##F(T a) { return bits(__##P##sqrt_rn(value(a))); }                        \
    FUNCTION T floor_##F(T a) { return bits(floor(value(a))); }                                \
    FUNCTION T ceil_##F(T a) { return bits(ceil(value(a))); }                                  \
    FUNCTION T round_##F(T a) { return bits(rint(value(a))); }                                 \
    FUNCTION word eq_##F(T a, T b) { return value(a) == value(b); }                            \
    FUNCTION word lt_##F(T a, T b) { return value(a) < value(b); }                             \
    FUNCTION word le_##F(T a, T b) { return value(a) <= value(b); }                            \
    FUNCTION T min_##F(T a, T b) { return (lt_##F(a, b) ? a : b) | (lt_##F(b, a) ? b : a); }   \
    FUNCTION T max_##F(T a, T b) { return min_##F(a ^ SIGN, b ^ SIGN) ^ SIGN; }                \
    FUNCTION bool is_nan(T a) { return (a & ~SIGN) > INFINITE; }                               \
    FUNCTION T canonical_##F(T a) { return is_nan(a) ? QUIET : a; }

FLOAT(f32, word, f, 0x80000000u, 0x7f800000u, 0x7fc00000u)
FLOAT(f64, dword, d, 0x8000000000000000ull, 0x7ff0000000000000ull, 0x7ff8000000000000ull)

FUNCTION dword i32_to_i64(word x) { return i64(i32(x)); }
FUNCTION word i64_to_i32(dword x) { return word(x); }
FUNCTION word i32_to_f32(word x) { return bits(__int2float_rn(x)); }
FUNCTION word i64_to_f32(dword x) { return bits(__ll2float_rn(x)); }
FUNCTION dword i64_to_f64(dword x) { return bits(__ll2double_rn(x)); }
FUNCTION dword f32_to_f64(word x) { return canonical_f64(bits(double(value(x)))); }
FUNCTION word f64_to_f32(dword x) { return canonical_f32(bits(__double2float_rn(value(x)))); }

// These conversions saturate. With a 64-bit operand or result the hardware turns NaN into the lowest integer, so NaN is
// tested for.
FUNCTION word f32_to_i32(word x) { return __float2int_rz(value(x)); }
FUNCTION dword f64_to_i64(dword x) { return is_nan(x) ? 0 : __double2ll_rz(value(x)); }

FUNCTION word bf16_to_f32(word x) { return canonical_f32(x << 16); }
FUNCTION word f32_to_bf16(word x) { return (canonical_f32(x) + 0x7fff + (x >> 16 & 1)) >> 16; }

// Inline PTX, so that `cuda_fp16.h` is not needed.
FUNCTION word f16_to_f32(word x) {
    float widened;
    asm("cvt.f32.f16 %0, %1;" : "=f"(widened) : "h"((unsigned short)x));
#ifdef FUSED
    // Only a dense product has that constant. It makes its sums canonical instead of its factors.
    return bits(widened);
#else
    return canonical_f32(bits(widened));
#endif
}

FUNCTION word f32_to_f16(word x) {
    unsigned short narrowed;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrowed) : "f"(value(x)));
    return is_nan(x) ? 0x7e00 : narrowed;
}

// A random number below `range`: the 128 bits of Philox4x32-10, read as a fraction, times `range`.
FUNCTION dword random_i64(dword index, dword draw, dword seed, dword range) {
    u32 a = index, b = index >> 32, c = draw, d = draw >> 32, key_low = seed, key_high = seed >> 32;
#pragma unroll
    for (int pass = 0; pass < 10; pass++) {
        u64 first = u64(a) * 0xd2511f53u, second = u64(c) * 0xcd9e8d57u;
        a = u32(second >> 32) ^ b ^ key_low;
        b = second;
        c = u32(first >> 32) ^ d ^ key_high;
        d = first;
        key_low += 0x9e3779b9u;
        key_high += 0xbb67ae85u;
    }
    u64 low = u64(b) << 32 | a, high = u64(d) << 32 | c;
    return __umul64hi(high, range) + (high * range + __umul64hi(low, range) < high * range);
}
