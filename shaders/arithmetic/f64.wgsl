// The f64 primitives, as in `f32.wgsl`. Division and square root are in `soft_f64.wgsl`.

fn is_zero_or_within_f64(x: dword, low: i32, high: i32) -> bool {
    return is_zero(magnitude_f64(x)) | ((x.y & ~SIGN) - (u32(low + 1023) << 20u) < u32(high - low) << 20u);
}

fn is_in_safe_range_f64(x: dword, is_fused: bool) -> bool { return is_zero_or_within_f64(x, select(-480, -459, is_fused), 480); }
fn size_f64(x: dword) -> u32 { return (x.y << 1u) | min(x.x, 1u); }
const safe_sizes_f64 = vec2((1023u - 480u) << 21u, (1023u + 480u) << 21u);
fn canonical_f64(x: dword) -> dword { return select(x, NAN_F64, is_nan_f64(x)); }
fn negated_f64(x: dword) -> dword { return x ^ vec2(0u, SIGN); }

fn add_f64(a: dword, b: dword) -> dword {
    let is_ordinary = is_zero_or_within_f64(a, -970, 1023) & is_zero_or_within_f64(b, -970, 1023);
    var result = a;
    if f64_trust != trust_integer {
        result = native_add_f64(a, b);
    }
    if needs_integers(f64_trust, is_ordinary) {
        result = soft_add_f64(a, b);
    }
    return result;
}

fn sub_f64(a: dword, b: dword) -> dword { return add_f64(a, negated_f64(b)); }

fn mul_f64(a: dword, b: dword) -> dword {
    let is_ordinary = is_zero_or_within_f64(a, -511, 511) & is_zero_or_within_f64(b, -511, 511);
    var result = a;
    if f64_trust != trust_integer {
        result = native_mul_f64(a, b);
    }
    if needs_integers(f64_trust, is_ordinary) {
        result = soft_mul_f64(a, b);
    }
    return result;
}

fn rank_f64(x: dword) -> dword { return negated_if(magnitude_f64(x), x.y >= SIGN); }
fn are_ordered_f64(a: dword, b: dword) -> word { return u32(!(is_nan_f64(a) | is_nan_f64(b))); }

fn eq_f64(a: dword, b: dword) -> word { return are_ordered_f64(a, b) & eq_i64(rank_f64(a), rank_f64(b)); }
fn lt_f64(a: dword, b: dword) -> word { return are_ordered_f64(a, b) & lt_i64(rank_f64(a), rank_f64(b)); }
fn le_f64(a: dword, b: dword) -> word { return are_ordered_f64(a, b) & le_i64(rank_f64(a), rank_f64(b)); }

fn min_f64(a: dword, b: dword) -> dword { return select_dword(lt_f64(a, b), a, b) | select_dword(lt_f64(b, a), b, a); }
fn max_f64(a: dword, b: dword) -> dword { return negated_f64(min_f64(negated_f64(a), negated_f64(b))); }

fn whole_f64(x: dword, away: bool, nearest: bool) -> dword {
    let exponent = i32((x.y << 1u) >> 21u) - 1023;
    let fraction_bits = u32(clamp(52 - exponent, 0, 52));
    let fraction = ~shift_left(~vec2(0u), fraction_bits);
    let to_even = add_i64(shift_right(fraction, 1u), vec2(shift_right(x, fraction_bits).x & 1u, 0u)) & fraction;
    let nudge = select(select(vec2(0u), fraction, away), to_even, nearest);
    let becomes_one = select(away & !is_zero(magnitude_f64(x)), is_below(vec2(0u, 0x3fe00000u), magnitude_f64(x)), nearest);
    return select(add_i64(x, nudge) & ~fraction, with_sign(vec2(0u, select(0u, 0x3ff00000u, becomes_one)), x.y), exponent < 0);
}

fn floor_f64(x: dword) -> dword { return whole_f64(x, x.y >= SIGN, false); }
fn ceil_f64(x: dword) -> dword { return whole_f64(x, x.y < SIGN, false); }
fn round_f64(x: dword) -> dword { return whole_f64(x, false, true); }
