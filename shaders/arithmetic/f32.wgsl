// The f32 primitives. Comparing and rounding are done on the bits, since devices differ on NaN, on
// zeros and on subnormals.
//
// Each function has one exit: SwiftShader's compile time doubles with every early return that it inlines.

// The run-time zero stops lavapipe 26 from turning this bit test into a float comparison, which would flush subnormals.
fn is_zero_f32(x: word) -> bool { return ((x << 1u) | launch.zero) == 0u; }

// Whether the magnitude is at least 2^low and below 2^high.
fn is_within_f32(x: word, low: i32, high: i32) -> bool {
    return (x & ~SIGN) - (u32(low + 127) << 23u) < u32(high - low) << 23u;
}
fn is_zero_or_within_f32(x: word, low: i32, high: i32) -> bool { return is_zero_f32(x) | is_within_f32(x, low, high); }

// Whether a value is safe for a dense product on a guarded device: no sum of up to 2^12 products of two such values is
// subnormal or overflows. A fused product keeps all 48 of its bits, so its factors must be larger for the last bit to
// stay above the subnormals.
fn is_in_safe_range_f32(x: word, is_fused: bool) -> bool { return is_zero_or_within_f32(x, select(-51, -40, is_fused), 51); }

// The same range for a rounded product, in terms of a number that rises with the magnitude and is 0 only for a zero.
fn size_f32(x: word) -> u32 { return x << 1u; }
const safe_sizes_f32 = vec2((127u - 51u) << 24u, (127u + 51u) << 24u);

fn is_nan_f32(x: word) -> bool { return (x & ~SIGN) > INFINITY_F32; }
fn canonical_f32(x: word) -> word { return select(x, NAN_F32, is_nan_f32(x)); }

fn add_f32(a: word, b: word) -> word {
    // Ordinary values are multiples of 2^-126, and so is their sum, which therefore is never subnormal.
    let is_ordinary = is_zero_or_within_f32(a, -103, 127) & is_zero_or_within_f32(b, -103, 127);
    var result = a;
    if f32_trust != trust_integer {
        result = native_add_f32(a, b);
    }
    if needs_integers(f32_trust, is_ordinary) {
        result = soft_add_f32(a, b);
    }
    return result;
}

fn sub_f32(a: word, b: word) -> word { return add_f32(a, b ^ SIGN); }

fn mul_f32(a: word, b: word) -> word {
    let is_ordinary = is_zero_or_within_f32(a, -63, 63) & is_zero_or_within_f32(b, -63, 63);
    var result = a;
    if f32_trust != trust_integer {
        result = native_mul_f32(a, b);
    }
    if needs_integers(f32_trust, is_ordinary) {
        result = soft_mul_f32(a, b);
    }
    return result;
}

// Division and square root fall back to f64. It has more than twice the precision, so rounding to it first changes no
// f32 result.

fn div_f32(a: word, b: word) -> word {
    var result = select(corrected_div_f32(a, b), (a ^ b) & SIGN, is_zero_f32(a));
    if (f32_trust == trust_integer) | !is_zero_or_within_f32(a, -62, 62) | !is_within_f32(b, -62, 62) {
        result = f64_to_f32(div_f64(f32_to_f64(a), f32_to_f64(b)));
    }
    return result;
}

fn sqrt_f32(a: word) -> word {
    var result = select(corrected_sqrt_f32(max(a, 1u << 23u)), 0u, is_zero_f32(a));
    if (f32_trust == trust_integer) | (a >= SIGN) | !is_zero_or_within_f32(a, -126, 128) {
        result = f64_to_f32(sqrt_f64(f32_to_f64(a)));
    }
    return result;
}

// Maps a float to an i32 with the same order, in which the two zeros are equal.
fn rank_f32(x: word) -> word { return select(x, SIGN - x, x >= SIGN); }
fn are_ordered_f32(a: word, b: word) -> word { return u32(!(is_nan_f32(a) | is_nan_f32(b))); }

fn eq_f32(a: word, b: word) -> word { return are_ordered_f32(a, b) & eq_i32(rank_f32(a), rank_f32(b)); }
fn lt_f32(a: word, b: word) -> word { return are_ordered_f32(a, b) & lt_i32(rank_f32(a), rank_f32(b)); }
fn le_f32(a: word, b: word) -> word { return are_ordered_f32(a, b) & le_i32(rank_f32(a), rank_f32(b)); }

// The two selections differ only for a NaN or for zeros of opposite sign, and ORing their bits is right in both cases.
fn min_f32(a: word, b: word) -> word { return select_word(lt_f32(a, b), a, b) | select_word(lt_f32(b, a), b, a); }
fn max_f32(a: word, b: word) -> word { return min_f32(a ^ SIGN, b ^ SIGN) ^ SIGN; }

// Rounds the magnitude to a whole number: up if `away`, to the nearest if `nearest`, and otherwise down.
fn whole_f32(x: word, away: bool, nearest: bool) -> word {
    let exponent = i32((x << 1u) >> 24u) - 127;
    let fraction_bits = u32(clamp(23 - exponent, 0, 23));
    let fraction = (1u << fraction_bits) - 1u;
    let nudge = select(select(0u, fraction, away), ((fraction >> 1u) + ((x >> fraction_bits) & 1u)) & fraction, nearest);
    let becomes_one = select(away & !is_zero_f32(x), (x & ~SIGN) > 0x3f000000u, nearest);
    return select((x + nudge) & ~fraction, (x & SIGN) | select(0u, 0x3f800000u, becomes_one), exponent < 0);
}

fn floor_f32(x: word) -> word { return whole_f32(x, x >= SIGN, false); }
fn ceil_f32(x: word) -> word { return whole_f32(x, x < SIGN, false); }
fn round_f32(x: word) -> word { return whole_f32(x, false, true); }
