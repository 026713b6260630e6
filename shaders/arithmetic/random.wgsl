// A random number below `range`: the 128 bits of Philox4x32-10, read as a fraction, times `range`.

fn random_i64(index: dword, draw: dword, seed: dword, range: dword) -> dword {
    var counter = vec4(index, draw);
    var key = seed;
    for (var pass_number = 0u; pass_number < 10u; pass_number++) {
        let first = mul_words(counter.x, 0xd2511f53u);
        let second = mul_words(counter.z, 0xcd9e8d57u);
        counter = vec4(second.y ^ counter.y ^ key.x, second.x, first.y ^ counter.w ^ key.y, first.x);
        key += vec2(0x9e3779b9u, 0xbb67ae85u);
    }
    let high = mul_dwords(counter.zw, range);
    let middle = add_i64(high.xy, mul_dwords(counter.xy, range).zw);
    return add_i64(high.zw, vec2(u32(is_below(middle, high.xy)), 0u));
}
