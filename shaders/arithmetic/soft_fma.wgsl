// `a * b + c` with one rounding, in integers. The exact product and the addend are normalised to nearly the same
// leading bit. The one with the lower exponent is shifted down, and it loses bits only if it is too small to cancel the
// other.

// The exponent that a zero gets, so that it is the one to be shifted.
const ZERO_EXPONENT = -5000;

fn soft_fma_f32(a: word, b: word, c: word) -> word {
    let x = normalised_narrow(unpack_f32(a));
    let y = normalised_narrow(unpack_f32(b));
    let z = normalised_narrow(unpack_f32(c));
    let product = mul_words(x.mantissa >> 1u, y.mantissa >> 1u);
    let addend = vec2(0u, z.mantissa >> 3u);
    let exponents = select(
        vec2(x.exponent + y.exponent + 2, z.exponent - 29), vec2(ZERO_EXPONENT), vec2(product.y, addend.y) == vec2(0u));
    let swap = exponents.x < exponents.y;
    let aligned = sticky_dword(select(addend, product, swap), u32(abs(exponents.x - exponents.y)));
    let sum = add_i64(select(product, addend, swap), negated_if(aligned, (a ^ b ^ c) >= SIGN));
    let wide = normalised_wide(Wide(negated_if(sum, sum.y >= SIGN), max(exponents.x, exponents.y)), 63u);
    let magnitude = nearest_f32(Narrow(wide.mantissa.y | min(wide.mantissa.x, 1u), wide.exponent + 32));
    let sign = select(select(a ^ b, c, swap) ^ sum.y, (a ^ b) & c, is_zero(sum)) & SIGN;

    // A finite product cannot change an infinite addend, even if it would overflow by itself.
    let large = max(a & ~SIGN, b & ~SIGN);
    let is_invalid = (product.y == 0u) | (large > INFINITY_F32) | is_nan_f32(c) | (c == ((~(a ^ b) & SIGN) | INFINITY_F32));
    let infinite = select(((a ^ b) & SIGN) | INFINITY_F32, NAN_F32, is_invalid);
    return select(select(sign | magnitude, c, (c & ~SIGN) >= INFINITY_F32), infinite, large >= INFINITY_F32);
}

// 128 bits, lowest word first.
alias qword = vec4<u32>;

fn add_qwords(a: qword, b: qword) -> qword {
    let low = add_i64(a.xy, b.xy);
    return vec4(low, add_i64(add_i64(a.zw, b.zw), vec2(u32(is_below(low, a.xy)), 0u)));
}

fn qword_negated_if(a: qword, negate: bool) -> qword { return select(a, add_qwords(~a, vec4(1u, 0u, 0u, 0u)), negate); }

// A right shift with a sticky bit, as in `sticky_dword`.
fn sticky_qword(a: qword, count: u32) -> qword {
    let near = select(a, vec4(sticky_if(a.zw, !is_zero(a.xy)), 0u, 0u), count >= 64u);
    let by = min(count, 127u) & 63u;
    return vec4(sticky_dword(near.xy, by) | shift_left(shift_left(near.zw, 1u), 63u - by), shift_right(near.zw, by));
}

fn soft_fma_f64(a: dword, b: dword, c: dword) -> dword {
    let x = normalised_wide(unpack_f64(a), 62u);
    let y = normalised_wide(unpack_f64(b), 62u);
    let z = normalised_wide(unpack_f64(c), 60u);
    let product = mul_dwords(x.mantissa, y.mantissa);
    let addend = vec4(0u, 0u, z.mantissa);
    let exponents = select(
        vec2(x.exponent + y.exponent, z.exponent - 64), vec2(ZERO_EXPONENT), vec2(product.w, addend.w) == vec2(0u));
    let swap = exponents.x < exponents.y;
    let aligned = sticky_qword(select(addend, product, swap), u32(abs(exponents.x - exponents.y)));
    let sum = add_qwords(select(product, addend, swap), qword_negated_if(aligned, (a.y ^ b.y ^ c.y) >= SIGN));
    let whole = qword_negated_if(sum, sum.w >= SIGN);
    let excess = 64u - leading_zeros(whole.zw);
    let magnitude = nearest_f64(Wide(sticky_qword(whole, excess).xy, max(exponents.x, exponents.y) + i32(excess)));
    let sign = select(select(a.y ^ b.y, c.y, swap) ^ sum.w, (a.y ^ b.y) & c.y, is_zero(sum.xy | sum.zw));

    let opposite = with_sign(INFINITY_F64, ~(a.y ^ b.y));
    let is_invalid = (product.w == 0u) | is_nan_f64(a) | is_nan_f64(b) | is_nan_f64(c) | all(c == opposite);
    let infinite = select(with_sign(INFINITY_F64, a.y ^ b.y), NAN_F64, is_invalid);
    return select(infinite, select(c, with_sign(magnitude, sign), is_finite_f64(c)), is_finite_f64(a) & is_finite_f64(b));
}
