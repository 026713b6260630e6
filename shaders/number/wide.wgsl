// How an 8-byte element lies in memory: low word first.

alias Bits = vec2<u32>;

fn element(words: vec4<u32>, lane: u32) -> Bits { return select(words.xy, words.zw, lane == 1u); }

fn with_element(words: vec4<u32>, lane: u32, bits: Bits) -> vec4<u32> {
    return select(words, bits.xyxy, vec4(0u, 0u, 1u, 1u) == vec4(lane));
}
