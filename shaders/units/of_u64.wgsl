// The 8- and 16-byte units as u64, for lavapipe. It moves each component of a vector on its own, so fewer are faster.

alias Unit8 = u64;
alias Unit16 = vec2<u64>;

fn words_of_8(unit: Unit8) -> vec4<u32> { return vec4(u32(unit), u32(unit >> 32u), 0u, 0u); }
fn words_of_16(unit: Unit16) -> vec4<u32> { return vec4(words_of_8(unit.x).xy, words_of_8(unit.y).xy); }

fn unit_of_8(words: vec4<u32>) -> Unit8 { return u64(words.x) | (u64(words.y) << 32u); }
fn unit_of_16(words: vec4<u32>) -> Unit16 { return vec2(unit_of_8(words), unit_of_8(words.zwzw)); }
