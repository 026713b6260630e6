// The bitwise, i32 and i64 primitives. A dword is two words on every device, and a bool is 0 or 1.

// A constant is ORed with the run-time zero like any operand, so that `x + 0.0` and `x - x` are not folded.
fn constant_word(low: u32, high: u32) -> word { return low | launch.zero; }
fn constant_dword(low: u32, high: u32) -> dword { return vec2(low, high) | vec2(launch.zero); }
fn literal_word(low: u32, high: u32) -> word { return low; }
fn literal_dword(low: u32, high: u32) -> dword { return vec2(low, high); }

fn and_word(a: word, b: word) -> word { return a & b; }
fn and_dword(a: dword, b: dword) -> dword { return a & b; }
fn or_word(a: word, b: word) -> word { return a | b; }
fn or_dword(a: dword, b: dword) -> dword { return a | b; }
fn xor_word(a: word, b: word) -> word { return a ^ b; }
fn xor_dword(a: dword, b: dword) -> dword { return a ^ b; }
fn select_word(mask: word, a: word, b: word) -> word { return select(b, a, mask != 0u); }
fn select_dword(mask: word, a: dword, b: dword) -> dword { return select(b, a, mask != 0u); }

fn add_i32(a: word, b: word) -> word { return a + b; }
fn sub_i32(a: word, b: word) -> word { return a - b; }
fn mul_i32(a: word, b: word) -> word { return a * b; }
fn shiftleft_i32(a: word, count: word) -> word { return a << (count & 31u); }
fn shiftright_i32(a: word, count: word) -> word { return a >> (count & 31u); }
fn eq_i32(a: word, b: word) -> word { return u32(a == b); }
fn lt_i32(a: word, b: word) -> word { return u32(bitcast<i32>(a) < bitcast<i32>(b)); }
fn le_i32(a: word, b: word) -> word { return lt_i32(b, a) ^ 1u; }
fn min_i32(a: word, b: word) -> word { return select_word(lt_i32(a, b), a, b); }
fn max_i32(a: word, b: word) -> word { return select_word(lt_i32(a, b), b, a); }

fn add_i64(a: dword, b: dword) -> dword { return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }
fn sub_i64(a: dword, b: dword) -> dword { return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }
fn mul_i64(a: dword, b: dword) -> dword { return mul_words(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x); }
fn shiftleft_i64(a: dword, count: dword) -> dword { return shift_left(a, count.x & 63u); }
fn shiftright_i64(a: dword, count: dword) -> dword { return shift_right(a, count.x & 63u); }
fn eq_i64(a: dword, b: dword) -> word { return u32(all(a == b)); }
fn lt_i64(a: dword, b: dword) -> word { return u32(is_below(a ^ vec2(0u, SIGN), b ^ vec2(0u, SIGN))); }
fn le_i64(a: dword, b: dword) -> word { return lt_i64(b, a) ^ 1u; }
fn min_i64(a: dword, b: dword) -> dword { return select_dword(lt_i64(a, b), a, b); }
fn max_i64(a: dword, b: dword) -> dword { return select_dword(lt_i64(a, b), b, a); }

const SIGN = 0x80000000u;

// The functions below treat a dword as unsigned.

fn is_below(a: dword, b: dword) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn is_zero(a: dword) -> bool { return (a.x | a.y | launch.zero) == 0u; }
fn negated_if(a: dword, negate: bool) -> dword { return select(a, sub_i64(vec2(0u), a), negate); }

fn leading_zeros(a: dword) -> u32 {
    return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u);
}

// Shift counts must be below 64. No single shift here reaches 32, which backends treat differently.
fn shift_left(a: dword, count: u32) -> dword {
    let by = count & 31u;
    return select(vec2(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by))), vec2(0u, a.x << by), count >= 32u);
}

fn shift_right(a: dword, count: u32) -> dword {
    let by = count & 31u;
    return select(vec2((a.x >> by) | ((a.y << 1u) << (31u - by)), a.y >> by), vec2(a.y >> by, 0u), count >= 32u);
}

// The whole product of two words, from their 16-bit halves.
fn mul_words(a: u32, b: u32) -> dword {
    let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return vec2(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

// The whole product of two dwords, lowest word first.
fn mul_dwords(a: dword, b: dword) -> vec4<u32> {
    let low = mul_words(a.x, b.x);
    let first = add_i64(mul_words(a.y, b.x), vec2(low.y, 0u));
    let second = add_i64(mul_words(a.x, b.y), vec2(first.x, 0u));
    return vec4(low.x, second.x, add_i64(add_i64(mul_words(a.y, b.y), vec2(first.y, 0u)), vec2(second.y, 0u)));
}
