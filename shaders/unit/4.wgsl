// A load or store of 4 bytes.

alias Unit = u32;

fn to_words(unit: Unit) -> vec4<u32> { return vec4(unit, 0u, 0u, 0u); }
fn from_words(words: vec4<u32>) -> Unit { return words.x; }
