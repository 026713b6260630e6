//! Instructions compute what the PTX manual says.

use cuda_sim::Settings;

use crate::{
    common::Random,
    rig::{Rig, compile},
};

const THREADS: usize = 64;

type Expected = fn(u64, u64) -> u64;

/// Evaluates each C++ expression of `a` and `b` on each pair, and gives the results by expression.
fn evaluate(expressions: &[&str], pairs: &[[u64; 2]]) -> Option<Vec<Vec<u64>>> {
    let mut body = String::from(
        "T a = x[2 * t], b = x[2 * t + 1]; using U = unsigned; using L = long long;
         float f = __uint_as_float(a), g = __uint_as_float(b);
         double d = __longlong_as_double(a), e = __longlong_as_double(b);
         auto F = [](float v) { return __float_as_uint(v); }; auto D = [](double v) { return __double_as_longlong(v); };",
    );
    for (at, expression) in expressions.iter().enumerate() {
        body += &format!("y[{at} * blockDim.x + t] = {expression};");
    }
    let (mut rig, outputs) = (Rig::new(Settings::default()), expressions.len() * pairs.len());
    let [_, y] = rig
        .start(&compile("unsigned long long", &body)?, [1, pairs.len() as u32], pairs.as_flattened(), outputs)
        .unwrap();
    Some(rig.read(y, outputs).unwrap().chunks(pairs.len()).map(Vec::from).collect())
}

fn check(cases: &[(&str, Expected)], pairs: &[[u64; 2]]) {
    let expressions: Vec<_> = cases.iter().map(|case| case.0).collect();
    for (results, (expression, expected)) in evaluate(&expressions, pairs).into_iter().flatten().zip(cases) {
        for (got, &[a, b]) in results.into_iter().zip(pairs) {
            assert_eq!(got, expected(a, b), "{expression} of {a:#x} and {b:#x}");
        }
    }
}

#[test]
fn integers() {
    let mut random = Random(1);
    let pairs: Vec<_> = (0..THREADS).map(|_| [random.bits(), random.bits() >> random.below(60) | 1]).collect();
    let cases: &[(&str, Expected)] = &[
        ("a * b + (a - b ^ ~a)", |a, b| a.wrapping_mul(b).wrapping_add(a.wrapping_sub(b) ^ !a)),
        ("U(a) * U(b) + U(a >> 32)", |a, b| (a as u32).wrapping_mul(b as u32).wrapping_add((a >> 32) as u32).into()),
        ("L(int(a)) * int(b)", |a, b| (i64::from(a as i32) * i64::from(b as i32)) as u64),
        ("__umul64hi(a, b)", |a, b| ((u128::from(a) * u128::from(b)) >> 64) as u64),
        ("__mulhi(a, b)", |a, b| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u64),
        ("L(a) / L(b)", |a, b| (a as i64 / b as i64) as u64),
        ("int(a) % int(b)", |a, b| (a as i32 % b as i32) as u64),
        ("int(a) >> (b & 31)", |a, b| (a as i32 >> (b & 31)) as u64),
        ("U(a) >> (b & 31) | a << (b & 63)", |a, b| u64::from(a as u32 >> (b & 31)) | a << (b & 63)),
        ("min(int(a), int(b)) + max(a, b)", |a, b| ((a as i32).min(b as i32) as u64).wrapping_add(a.max(b))),
        ("(signed char)a + (unsigned short)b", |a, b| (i64::from(a as i8) + i64::from(b as u16)) as u64),
        ("((signed char*)x)[16 * t + 1]", |a, _| (a >> 8) as i8 as u64),
        ("L(a) < L(b) ? abs(int(a)) : -b", |a, b| {
            if (a as i64) < b as i64 { (a as i32).unsigned_abs().into() } else { b.wrapping_neg() }
        }),
        ("__popcll(a) + 100 * __clz(b)", |a, b| (a.count_ones() + 100 * (b as u32).leading_zeros()).into()),
        ("__funnelshift_l(a, a, b)", |a, b| (a as u32).rotate_left(b as u32).into()),
        ("__funnelshift_r(a, a, b)", |a, b| (a as u32).rotate_right(b as u32).into()),
        ("__byte_perm(a, b, 0x0145)", |a, b| {
            u32::from_be_bytes([a as u8, (a >> 8) as u8, b as u8, (b >> 8) as u8]).into()
        }),
        ("[&] { U r; asm(\"bfe.u32 %0, %1, 7, 9;\" : \"=r\"(r) : \"r\"(U(a))); return r; }()", |a, _| a >> 7 & 511),
        ("[&] { T r; asm(\"bfi.b64 %0, %1, %2, 8, 4;\" : \"=l\"(r) : \"l\"(a), \"l\"(b)); return r; }()", |a, b| {
            b & !0xf00 | (a & 15) << 8
        }),
    ];
    check(cases, &pairs);
}

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

#[test]
fn floats() {
    let mut random = Random(2);
    let singles: Vec<_> = (0..THREADS).map(|_| [(); 2].map(|()| (random.real() as f32).to_bits().into())).collect();
    let cases: &[(&str, Expected)] = &[
        ("F((f * g - f) / g)", |a, b| ((single(a) * single(b) - single(a)) / single(b)).to_bits().into()),
        ("F(fmaf(f, g, -f))", |a, b| single(a).mul_add(single(b), -single(a)).to_bits().into()),
        ("F(sqrtf(fabsf(f)) * 1e-42f)", |a, _| (single(a).abs().sqrt() * 1e-42).to_bits().into()),
        ("F(fminf(f, g) + floorf(f) * rintf(g))", |a, b| {
            (single(a).min(single(b)) + single(a).floor() * single(b).round_ties_even()).to_bits().into()
        }),
        ("int(f * 1e8f)", |a, _| (single(a) * 1e8) as i32 as u64),
        ("F(float(L(a * b)))", |a, b| (a.wrapping_mul(b) as i64 as f32).to_bits().into()),
        ("D(1 / double(f) + ceil(double(g)))", |a, b| {
            (1. / f64::from(single(a)) + f64::from(single(b)).ceil()).to_bits()
        }),
        ("F(float(sqrt(fabs(double(f) / 3))))", |a, _| {
            ((f64::from(single(a)) / 3.).abs().sqrt() as f32).to_bits().into()
        }),
        ("[&] { unsigned short h; asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(f)); return h; }()", |a, _| {
            half::f16::from_f32_const(single(a)).to_bits().into()
        }),
        ("f < g", |a, b| (single(a) < single(b)).into()),
    ];
    check(cases, &singles);
}

#[test]
fn nans_are_nvidias() {
    // As f32, the low half is a NaN too.
    let cases: &[(&str, Expected)] = &[
        ("F(f + g)", |_, _| 0x7fff_ffff),
        ("F(-f)", |_, _| 0x7fff_ffff),
        ("F(g / g)", |_, _| 0x7fff_ffff),
        ("F(fmaxf(f, g))", |_, _| 0),
        ("D(d * e)", |a, _| a | 1 << 51),
        ("D(e / e)", |_, _| 0xfff8 << 48),
        ("(f < g) + 2 * !(f >= g) + 4 * (d != d)", |_, _| 6),
        ("__float2int_rz(f)", |_, _| 0),
        ("__double2ll_rz(d)", |_, _| 1 << 63),
    ];
    check(cases, &[[0x7ff0_0001_ffc1_2345, 0]]);
}

#[test]
fn shuffles() {
    let pairs: Vec<_> = (0..THREADS as u64).map(|thread| [thread, 0]).collect();
    let cases: &[(&str, Expected)] = &[
        ("__shfl_down_sync(~0u, a, 3)", |t, _| if t % 32 + 3 < 32 { t + 3 } else { t }),
        ("__shfl_up_sync(~0u, a, 2, 8)", |t, _| if t % 8 >= 2 { t - 2 } else { t }),
        ("__shfl_xor_sync(~0u, a, 5)", |t, _| t ^ 5),
        ("__shfl_sync(~0u, a, 6, 16)", |t, _| t / 16 * 16 + 6),
    ];
    check(cases, &pairs);
}
