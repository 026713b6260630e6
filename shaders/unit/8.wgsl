// A load or store of 8 bytes.

alias Unit = vec2<u32>;

fn to_words(unit: Unit) -> vec4<u32> { return vec4(unit, 0u, 0u); }
fn from_words(words: vec4<u32>) -> Unit { return words.xy; }
