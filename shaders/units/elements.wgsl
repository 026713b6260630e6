// A unit is one load or store of 4, 8 or 16 bytes. These helpers move elements into and out of units.

// `word` holds the bits of an element of up to 4 bytes, and `dword` those of an 8-byte element, low word first.
alias word = u32;
alias dword = vec2<u32>;

alias Unit4 = u32;

fn words_of_4(unit: Unit4) -> vec4<u32> { return vec4(unit, 0u, 0u, 0u); }
fn unit_of_4(words: vec4<u32>) -> Unit4 { return words.x; }

// Element `at` of a unit whose elements have `size` bytes.
fn extract_word(words: vec4<u32>, at: u32, size: u32) -> word {
    return (words[at * size / 4u] >> (at * size % 4u * 8u)) & (0xffffffffu >> (32u - 8u * size));
}

fn extract_dword(words: vec4<u32>, at: u32, size: u32) -> dword { return select(words.xy, words.zw, at == 1u); }

// A unit with only element `at` set.
fn placed_word(bits: word, at: u32, size: u32) -> vec4<u32> {
    return select(vec4(0u), vec4(bits << (at * size % 4u * 8u)), vec4(0u, 1u, 2u, 3u) == vec4(at * size / 4u));
}

fn placed_dword(bits: dword, at: u32, size: u32) -> vec4<u32> {
    return select(vec4(0u), bits.xyxy, vec4(0u, 0u, 1u, 1u) == vec4(at));
}
