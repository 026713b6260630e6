// A reduced f64 addition and multiplication in integers, for the maths functions. They treat a subnormal as 0, and do
// not handle infinities. They call no helper, since SwiftShader's compile time grows with the square of the calls that
// it inlines.

fn lean_add_f64(a: dword, b: dword) -> dword {
    let swap = select((a.y << 1u) < (b.y << 1u), a.x < b.x, (a.y << 1u) == (b.y << 1u));
    // The larger operand and then the smaller, with mantissas of 62 bits.
    let both = select(vec4(a, b), vec4(b, a), swap);
    let exponents = (both.yw >> vec2(20u)) & vec2(0x7ffu);
    let present = select(vec2(~0u), vec2(0u), exponents == vec2(0u));
    let highs = ((((both.yw & vec2(0xfffffu)) | vec2(0x100000u)) << vec2(9u)) | (both.xz >> vec2(23u))) & present;
    let lows = (both.xz << vec2(9u)) & present;

    // Shift the smaller right, by whole words and then by bits. Any bits that are lost set its lowest (sticky) bit.
    let gap = min(exponents.x - exponents.y, 63u);
    let moved = select(vec3(0u, lows.y, highs.y), vec3(lows.y, highs.y, 0u), gap >= 32u);
    let carried = (moved.yz << vec2(1u)) << vec2(~gap & 31u);
    let aligned = (moved.yz >> vec2(gap & 31u)) | vec2(carried.y | min(moved.x | carried.x, 1u), 0u);

    let term = select(aligned, vec2(0u - aligned.x, ~aligned.y + u32(aligned.x == 0u)), (a.y ^ b.y) >= SIGN);
    let low = lows.x + term.x;
    let high = highs.x + term.y + u32(low < term.x);
    let upper = select(vec2(low, high), vec2(0u, low), high == 0u);
    let zeros = countLeadingZeros(upper.y) & 31u;
    let top = (upper << vec2(zeros)) | vec2(0u, (upper.x >> 1u) >> (31u - zeros));

    let kept = (top.y << 21u) | (top.x >> 11u);
    let rounded = kept + u32((top.x & 0x7ffu) + (kept & 1u) > 0x400u);
    let biased = i32(exponents.x) + select(2, -30, high == 0u) - i32(zeros);
    let result = vec2(rounded, (both.y & SIGN) | ((u32(biased - 1) << 20u) + (top.y >> 11u) + u32(rounded < kept)));
    return select(result, vec2(0u, a.y & b.y & SIGN), (upper.y == 0u) | (biased <= 0));
}

fn lean_mul_f64(a: dword, b: dword) -> dword {
    // With digits of 14 bits, each column of the long multiplication fits a word.
    const DIGIT = 0x3fffu;
    let x = vec4(a.x, a.x >> 14u, (a.x >> 28u) | (a.y << 4u), ((a.y >> 10u) & 0x3ffu) | 0x400u) & vec4(DIGIT);
    let y = vec4(b.x, b.x >> 14u, (b.x >> 28u) | (b.y << 4u), ((b.y >> 10u) & 0x3ffu) | 0x400u) & vec4(DIGIT);
    let c0 = x.x * y.x;
    let c1 = dot(x.xy, y.yx) + (c0 >> 14u);
    let c2 = dot(x.xyz, y.zyx) + (c1 >> 14u);
    let c3 = dot(x, y.wzyx) + (c2 >> 14u);
    let c4 = dot(x.yzw, y.wzy) + (c3 >> 14u);
    let c5 = dot(x.zw, y.wz) + (c4 >> 14u);
    let high = x.w * y.w + (c5 >> 14u);
    let low = (c5 << 18u) | ((c4 & DIGIT) << 4u) | ((c3 & DIGIT) >> 10u);
    let below = (c3 << 22u) | (u32(((c0 | c1 | c2) & DIGIT) != 0u) << 2u);

    // Normalise: a product of 2 or more is shifted right by one bit.
    let over = high >> 21u;
    let top = select(vec3(below, low, high), vec3((low << 31u) | (below >> 1u), (high << 31u) | (low >> 1u), high >> 1u), over == 1u);
    let rounded = top.y + u32((top.x | (top.y & 1u)) > SIGN);
    let exponents = (vec2(a.y, b.y) >> vec2(20u)) & vec2(0x7ffu);
    let biased = i32(exponents.x + exponents.y + over) - 1023;
    let magnitude = vec2(rounded, (u32(biased - 1) << 20u) + top.z + u32(rounded < top.y));
    return select(magnitude, vec2(0u), any(exponents == vec2(0u)) | (biased <= 0)) | vec2(0u, (a.y ^ b.y) & SIGN);
}
