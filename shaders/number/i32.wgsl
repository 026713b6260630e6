// Wrapping i32 arithmetic, whose bits are those of u32 arithmetic.

alias Number = u32;

fn zero() -> Number { return 0u; }
fn add(a: Number, b: Number) -> Number { return a + b; }
fn mul(a: Number, b: Number) -> Number { return a * b; }

fn decode(bits: Bits) -> Number { return bits; }
fn encode(x: Number) -> Bits { return x; }
