// f64 addition, multiplication, division and square root in integers, as in `soft_f32.wgsl`.

const INFINITY_F64 = vec2(0u, 0x7ff00000u);
const NAN_F64 = vec2(0u, 0x7ff80000u);

struct Wide {
    mantissa: dword,
    exponent: i32,
}

fn magnitude_f64(x: dword) -> dword { return vec2(x.x, x.y & ~SIGN); }
fn with_sign(magnitude: dword, sign: u32) -> dword { return vec2(magnitude.x, magnitude.y | (sign & SIGN)); }
fn is_finite_f64(x: dword) -> bool { return (x.y & ~SIGN) < INFINITY_F64.y; }
fn is_nan_f64(x: dword) -> bool { return is_below(INFINITY_F64, magnitude_f64(x)); }

fn unpack_f64(x: dword) -> Wide {
    let high = unpack_narrow(x.y & ~SIGN, 20u, 1023);
    return Wide(vec2(x.x, high.mantissa), high.exponent - 32);
}

// Shifts the mantissa until its highest set bit is bit `top`, unless it is 0.
fn normalised_wide(x: Wide, top: u32) -> Wide {
    let by = (leading_zeros(x.mantissa) - (63u - top)) & 63u;
    return Wide(shift_left(x.mantissa, by), x.exponent - i32(by));
}

fn sticky_if(a: dword, inexact: bool) -> dword { return vec2(a.x | u32(inexact), a.y); }

fn sticky_dword(a: dword, count: u32) -> dword {
    let by = min(count, 63u);
    let shifted = shift_right(a, by);
    return sticky_if(shifted, any(shift_left(shifted, by) != a));
}

fn nearest_f64(value: Wide) -> dword {
    let x = normalised_wide(value, 63u);
    let biased = x.exponent + 63 + 1023;
    let quarters = sticky_dword(x.mantissa, 9u + u32(max(1 - biased, 0)));
    let rounded = shift_right(add_i64(quarters, vec2(1u + ((quarters.x >> 2u) & 1u), 0u)), 2u);
    let bits = rounded + vec2(0u, u32(max(biased, 1) - 1) << 20u);
    return select(select(bits, INFINITY_F64, biased > 2046), vec2(0u), is_zero(x.mantissa));
}

fn soft_add_f64(a: dword, b: dword) -> dword {
    let swap = is_below(magnitude_f64(a), magnitude_f64(b));
    let large = select(a, b, swap);
    let x = unpack_f64(large);
    let y = unpack_f64(select(b, a, swap));
    let aligned = sticky_dword(shift_left(y.mantissa, 9u), u32(x.exponent - y.exponent));
    let sum = add_i64(shift_left(x.mantissa, 9u), negated_if(aligned, (a.y ^ b.y) >= SIGN));
    let finite = with_sign(nearest_f64(Wide(sum, x.exponent - 9)), select(large.y, a.y & b.y, is_zero(sum)));
    return select(select(large, NAN_F64, all((a ^ b) == vec2(0u, SIGN))), finite, is_finite_f64(large));
}

fn soft_mul_f64(a: dword, b: dword) -> dword {
    let large = magnitude_f64(select(a, b, is_below(magnitude_f64(a), magnitude_f64(b))));
    let x = normalised_wide(unpack_f64(a), 63u);
    let y = normalised_wide(unpack_f64(b), 63u);
    let product = mul_dwords(x.mantissa, y.mantissa);
    let finite = nearest_f64(Wide(sticky_if(product.zw, !is_zero(product.xy)), x.exponent + y.exponent + 64));
    return with_sign(select(select(large, NAN_F64, product.w == 0u), finite, is_finite_f64(large)), a.y ^ b.y);
}

// A partial quotient or root, and its remainder.
struct Partial {
    digits: dword,
    rest: dword,
}

// Computes 14 more bits of a quotient. The digit is at most one too small, so the remainder stays below twice the
// divisor.
fn divide_further(so_far: Partial, divisor: dword) -> Partial {
    let digit = vec2(shift_right(so_far.rest, 22u).x / ((divisor.y >> 4u) + 1u), 0u);
    return Partial(add_i64(shift_left(so_far.digits, 14u), digit), sub_i64(shift_left(so_far.rest, 14u), mul_i64(digit, divisor)));
}

// No device promises an accurate f64 division, so all use this.
fn div_f64(a: dword, b: dword) -> dword {
    let x = normalised_wide(unpack_f64(a), 52u);
    let y = normalised_wide(unpack_f64(b), 52u);
    let by = y.mantissa;
    let found = divide_further(divide_further(divide_further(divide_further(Partial(vec2(0u), x.mantissa), by), by), by), by);
    let is_short = !is_below(found.rest, by);
    let quotient = sticky_if(add_i64(found.digits, vec2(u32(is_short), 0u)), any(found.rest != select(vec2(0u), by, is_short)));

    let is_infinite = !is_finite_f64(a) | is_zero(y.mantissa);
    let vanishes = !is_finite_f64(b) | is_zero(x.mantissa);
    let magnitude = select(select(nearest_f64(Wide(quotient, x.exponent - y.exponent - 56)), vec2(0u), vanishes), INFINITY_F64, is_infinite);
    return select(with_sign(magnitude, a.y ^ b.y), NAN_F64, (is_infinite & vanishes) | is_nan_f64(a) | is_nan_f64(b));
}

// Computes 13 more bits of a root that has `known` bits, from 26 more bits of the radicand. The digit is at most one
// too large.
fn root_further(so_far: Partial, known: u32, next: u32) -> Partial {
    let dividend = shift_right(add_i64(shift_left(so_far.rest, 14u), vec2(next >> 12u, 0u)), known - 16u).x;
    let digit = vec2(dividend / max(shift_right(shift_left(so_far.digits, 2u), known - 16u).x, 1u), 0u);
    let root = add_i64(shift_left(so_far.digits, 13u), digit);
    let taken = mul_i64(digit, add_i64(shift_left(so_far.digits, 14u), digit));
    let rest = sub_i64(add_i64(shift_left(so_far.rest, 26u), vec2(next, 0u)), taken);
    let lower = sub_i64(root, vec2(1u, 0u));
    let is_over = rest.y >= SIGN;
    return Partial(select(root, lower, is_over), select(rest, add_i64(rest, add_i64(root, lower)), is_over));
}

fn sqrt_f64(a: dword) -> dword {
    let x = normalised_wide(unpack_f64(a), 62u);
    let odd = u32(x.exponent & 1);
    let radicand = shift_left(x.mantissa, odd);

    // Newton's steps from above give the top 16 bits, or one more than that.
    var top = (radicand.y >> 17u) + 32768u;
    top = (top + radicand.y / top) / 2u;
    top = (top + radicand.y / top) / 2u;
    top = min((top + radicand.y / top) / 2u, 65535u);
    top -= u32(top * top > radicand.y);

    let first = Partial(vec2(top, 0u), vec2(radicand.y - top * top, 0u));
    let found = root_further(root_further(root_further(first, 16u, radicand.x >> 6u), 29u, (radicand.x << 26u) >> 6u), 42u, 0u);
    let root = nearest_f64(Wide(sticky_if(shift_left(found.digits, 1u), !is_zero(found.rest)), (x.exponent >> 1u) - 24));
    return select(select(select(a, root, is_finite_f64(a)), NAN_F64, a.y >= SIGN), a, is_zero(x.mantissa));
}
