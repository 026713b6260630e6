// How a 4-byte element lies in memory.

alias Bits = u32;

fn element(words: vec4<u32>, lane: u32) -> Bits { return words[lane]; }

fn with_element(words: vec4<u32>, lane: u32, bits: Bits) -> vec4<u32> {
    return select(words, vec4(bits), vec4(0u, 1u, 2u, 3u) == vec4(lane));
}
