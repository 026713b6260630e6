// Casts, all in integer code: WGSL does not specify how its own casts round, and devices differ on values that are out
// of range.

fn i32_to_i64(x: word) -> dword { return vec2(x, 0u - (x >> 31u)); }
fn i64_to_i32(x: dword) -> word { return x.x; }

fn narrowed(value: Wide) -> Narrow {
    let x = normalised_wide(value, 63u);
    return Narrow(x.mantissa.y | min(x.mantissa.x, 1u), x.exponent + 32);
}

fn i32_to_f32(x: word) -> word { return (x & SIGN) | nearest_f32(Narrow(select(x, 0u - x, x >= SIGN), 0)); }
fn i64_to_f32(x: dword) -> word { return (x.y & SIGN) | nearest_f32(narrowed(Wide(negated_if(x, x.y >= SIGN), 0))); }
fn i64_to_f64(x: dword) -> dword { return with_sign(nearest_f64(Wide(negated_if(x, x.y >= SIGN), 0)), x.y); }

// Floats truncate and saturate, and NaN gives 0.

fn f32_to_i32(x: word) -> word {
    let value = unpack_f32(x);
    let whole = (value.mantissa << 8u) >> u32(clamp(8 - value.exponent, 0, 31));
    let in_range = select(select(whole, 0u - whole, x >= SIGN), 0u, value.exponent < -23);
    return select(select(in_range, ~SIGN + (x >> 31u), value.exponent >= 8), 0u, is_nan_f32(x));
}

fn f64_to_i64(x: dword) -> dword {
    let value = unpack_f64(x);
    let whole = shift_right(shift_left(value.mantissa, 10u), u32(clamp(10 - value.exponent, 0, 63)));
    let limit = select(vec2(~0u, ~SIGN), vec2(0u, SIGN), x.y >= SIGN);
    return select(select(negated_if(whole, x.y >= SIGN), limit, value.exponent > 10), vec2(0u), is_nan_f64(x));
}

// An infinity unpacks as the power of two after the largest value, so it narrows to an infinity again.

fn f32_to_f64(x: word) -> dword {
    let value = normalised_narrow(unpack_f32(x));
    let finite = vec2(value.mantissa << 21u, (u32(value.exponent + 1053) << 20u) + (value.mantissa >> 11u));
    let magnitude = select(select(finite, vec2(0u), value.mantissa == 0u), INFINITY_F64, (x & ~SIGN) == INFINITY_F32);
    return select(with_sign(magnitude, x), NAN_F64, is_nan_f32(x));
}

fn f64_to_f32(x: dword) -> word {
    return select((x.y & SIGN) | nearest_f32(narrowed(unpack_f64(x))), NAN_F32, is_nan_f64(x));
}

fn f16_to_f32(x: word) -> word {
    let magnitude = x & 0x7fffu;
    let widened = select(nearest_f32(unpack_narrow(magnitude, 10u, 15)), INFINITY_F32, magnitude == 0x7c00u);
    return select(((x << 16u) & SIGN) | widened, NAN_F32, magnitude > 0x7c00u);
}

fn f32_to_f16(x: word) -> word {
    return select(((x & SIGN) >> 16u) | round_narrow(unpack_f32(x), 10u, 15), 0x7e00u, is_nan_f32(x));
}

fn bf16_to_f32(x: word) -> word { return canonical_f32(x << 16u); }
fn f32_to_bf16(x: word) -> word { return (canonical_f32(x) + 0x7fffu + ((x >> 16u) & 1u)) >> 16u; }
