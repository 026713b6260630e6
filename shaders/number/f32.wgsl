// f32 arithmetic that a driver cannot rewrite.
//
// WGSL lets a compiler reassociate, fold `x + 0.0` and fuse a product into a sum. ORing the bits with
// a zero that arrives at run time hides where a value came from. XOR would not do: two of them cancel.

alias Number = f32;

fn opaque(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | launch.zero); }

fn zero() -> Number { return bitcast<f32>(launch.zero); }
fn add(a: Number, b: Number) -> Number { return opaque(a + b); }
fn mul(a: Number, b: Number) -> Number { return opaque(a * b); }

fn decode(bits: Bits) -> Number { return bitcast<f32>(bits); }

// Makes a NaN canonical. `x != x` is no test for one: drivers assume that it is false.
fn encode(x: Number) -> Bits {
    let bits = bitcast<u32>(x) | launch.zero;
    return select(bits, 0x7fc00000u, (bits & 0x7fffffffu) > 0x7f800000u);
}
