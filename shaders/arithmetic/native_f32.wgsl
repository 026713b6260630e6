// The device's own f32 arithmetic, in a form that its compiler cannot rewrite.
//
// WGSL lets a compiler reassociate, fold `x + 0.0` and fuse a product into a sum. ORing the bits with
// a zero that arrives at run time hides where a value came from. XOR would not do: two of them cancel.

// How far the self-test trusts the device's arithmetic: not at all, for ordinary values, or for all values.
const trust_integer = 0u;
const trust_guarded = 1u;
const trust_native = 2u;

fn needs_integers(trust: u32, is_ordinary: bool) -> bool {
    return (trust == trust_integer) | ((trust == trust_guarded) & !is_ordinary);
}

fn hidden_f32(bits: word) -> f32 { return bitcast<f32>(bits | launch.zero); }

fn native_add_f32(a: word, b: word) -> word { return bitcast<u32>(hidden_f32(a) + hidden_f32(b)) | launch.zero; }
fn native_mul_f32(a: word, b: word) -> word { return bitcast<u32>(hidden_f32(a) * hidden_f32(b)) | launch.zero; }

// One term of a block of a dense product, with half the barriers. The factors have passed one already. So has the sum, unless
// it is the 0 that a block starts with, and folding that away can only turn a block's +0 into -0, which changes no total.
fn native_add_term_f32(sum: word, a: word, b: word) -> word {
    let product = bitcast<u32>(bitcast<f32>(a) * bitcast<f32>(b)) | launch.zero;
    return bitcast<u32>(bitcast<f32>(sum) + bitcast<f32>(product)) | launch.zero;
}
fn native_add_term_f64(sum: dword, a: dword, b: dword) -> dword { return native_add_f64(sum, native_mul_f64(a, b)); }

// WGSL promises these to a few ulp only. They give first guesses, which exact remainders then correct.
fn guess_quotient(a: f32, b: f32) -> f32 { return a / b; }
fn guess_root(a: f32) -> f32 { return sqrt(a); }

// Correctly rounded division, for normal operands with a normal quotient. That is never a tie, so one more bit decides
// the rounding.
fn corrected_div_f32(a: word, b: word) -> word {
    let x = unpack_f32(a);
    let y = unpack_f32(b);
    let doubled = u32(x.mantissa < y.mantissa);
    let dividend = x.mantissa << doubled;
    let guess = u32(guess_quotient(f32(dividend), f32(y.mantissa)) * 16777216.0);
    let error = bitcast<i32>((dividend << 24u) - guess * y.mantissa);
    let near = guess + bitcast<u32>(i32(floor(guess_quotient(f32(error), f32(y.mantissa)))));
    let rest = bitcast<i32>((dividend << 24u) - near * y.mantissa);
    let quotient = near + u32(rest >= i32(y.mantissa)) - u32(rest < 0);
    return ((a ^ b) & SIGN) | ((u32(x.exponent - y.exponent + 126 - i32(doubled)) << 23u) + ((quotient + 1u) >> 1u));
}

// Correctly rounded square root, for a positive normal operand. It is never a tie either.
fn corrected_sqrt_f32(a: word) -> word {
    let x = unpack_f32(a);
    let radicand = x.mantissa << (2u - u32(x.exponent & 1));
    let guess = u32(guess_root(f32(radicand)) * 4096.0);
    let error = bitcast<i32>((radicand << 24u) - guess * guess);
    let near = guess + bitcast<u32>(i32(floor(guess_quotient(f32(error), f32(2u * guess)))));
    let rest = bitcast<i32>((radicand << 24u) - near * near);
    let root = near + u32(rest > i32(2u * near)) - u32(rest < 0);
    return (u32(((x.exponent + 23) >> 1u) + 126) << 23u) + ((root + 1u) >> 1u);
}
