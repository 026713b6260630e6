// A load or store of 16 bytes.

alias Unit = vec4<u32>;

fn to_words(unit: Unit) -> vec4<u32> { return unit; }
fn from_words(words: vec4<u32>) -> Unit { return words; }
