// Wrapping i64 arithmetic on pairs of words, which every device can do.

alias Number = vec2<u32>;

fn zero() -> Number { return vec2(0u); }

fn add(a: Number, b: Number) -> Number {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

// The high word of a 64-bit product, from 16-bit halves.
fn mul_high(a: u32, b: u32) -> u32 {
    let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}

fn mul(a: Number, b: Number) -> Number { return vec2(a.x * b.x, mul_high(a.x, b.x) + a.x * b.y + a.y * b.x); }

fn decode(bits: Bits) -> Number { return bits; }
fn encode(x: Number) -> Bits { return x; }
