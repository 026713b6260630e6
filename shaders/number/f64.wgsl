// f64 arithmetic that a driver cannot rewrite, as in `f32.wgsl`.

alias Number = f64;

fn hidden_zero() -> u64 { return u64(launch.zero) | (u64(launch.zero) << 32u); }
fn opaque(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) | hidden_zero()); }

fn zero() -> Number { return bitcast<f64>(hidden_zero()); }
fn add(a: Number, b: Number) -> Number { return opaque(a + b); }
fn mul(a: Number, b: Number) -> Number { return opaque(a * b); }

fn decode(bits: Bits) -> Number { return bitcast<f64>(u64(bits.x) | (u64(bits.y) << 32u)); }

fn encode(x: Number) -> Bits {
    let bits = bitcast<u64>(opaque(x));
    let words = vec2(u32(bits), u32(bits >> 32u));
    let is_nan = ((words.y & 0x7fffffffu) | min(words.x, 1u)) > 0x7ff00000u;
    return select(words, vec2(0u, 0x7ff80000u), is_nan);
}
