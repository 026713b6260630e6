// f32 addition and multiplication, and rounding to any narrow format, in integers. Nothing here loops,
// so none of it counts against lavapipe's limit on iterations.

const INFINITY_F32 = 0x7f800000u;
const NAN_F32 = 0x7fc00000u;

// A finite magnitude: mantissa × 2^exponent.
struct Narrow {
    mantissa: u32,
    exponent: i32,
}

// Unpacks a magnitude from a format with `fraction` stored bits and an exponent `bias`.
fn unpack_narrow(magnitude: u32, fraction: u32, bias: i32) -> Narrow {
    let biased = max(magnitude >> fraction, 1u);
    return Narrow(magnitude - ((biased - 1u) << fraction), i32(biased) - bias - i32(fraction));
}

fn unpack_f32(x: word) -> Narrow { return unpack_narrow(x & ~SIGN, 23u, 127); }

// Shifts the mantissa until its top bit is set, unless it is 0.
fn normalised_narrow(x: Narrow) -> Narrow {
    let by = countLeadingZeros(x.mantissa) & 31u;
    return Narrow(x.mantissa << by, x.exponent - i32(by));
}

// A right shift with a sticky bit: any bits that are lost set the lowest bit, which is all that rounding needs.
fn sticky_word(a: u32, count: u32) -> u32 {
    let by = min(count, 31u);
    return (a >> by) | u32(((a >> by) << by) != a);
}

// Rounds to the nearest magnitude of a format, with ties to even.
fn round_narrow(value: Narrow, fraction: u32, bias: i32) -> u32 {
    let x = normalised_narrow(value);
    let biased = x.exponent + 31 + bias;
    let quarters = sticky_word(x.mantissa, 29u - fraction + u32(max(1 - biased, 0)));
    // The leading bit, and any carry from rounding, add themselves to the exponent.
    let bits = (u32(max(biased, 1) - 1) << fraction) + ((quarters + 1u + ((quarters >> 2u) & 1u)) >> 2u);
    return select(select(bits, u32(2 * bias + 1) << fraction, biased > 2 * bias), 0u, x.mantissa == 0u);
}

fn nearest_f32(value: Narrow) -> word { return round_narrow(value, 23u, 127); }

fn soft_add_f32(a: word, b: word) -> word {
    let swap = (a & ~SIGN) < (b & ~SIGN);
    let large = select(a, b, swap);
    let small = select(b, a, swap);
    let x = unpack_f32(large);
    let y = unpack_f32(small);
    let aligned = sticky_word(y.mantissa << 6u, u32(x.exponent - y.exponent));
    let sum = (x.mantissa << 6u) + select(aligned, 0u - aligned, (a ^ b) >= SIGN);
    let finite = select((large & SIGN) | nearest_f32(Narrow(sum, x.exponent - 6)), a & b & SIGN, sum == 0u);
    return select(finite, select(large, NAN_F32, (a ^ b) == SIGN), (large & ~SIGN) >= INFINITY_F32);
}

fn soft_mul_f32(a: word, b: word) -> word {
    let large = max(a & ~SIGN, b & ~SIGN);
    let x = normalised_narrow(unpack_f32(a));
    let y = normalised_narrow(unpack_f32(b));
    let product = mul_words(x.mantissa, y.mantissa);
    let finite = nearest_f32(Narrow(product.y | min(product.x, 1u), x.exponent + y.exponent + 32));
    return ((a ^ b) & SIGN) | select(finite, select(large, NAN_F32, product.y == 0u), large >= INFINITY_F32);
}
