// The 8- and 16-byte units as vectors of u32, which every device has.

alias Unit8 = vec2<u32>;
alias Unit16 = vec4<u32>;

fn words_of_8(unit: Unit8) -> vec4<u32> { return vec4(unit, 0u, 0u); }
fn words_of_16(unit: Unit16) -> vec4<u32> { return unit; }

fn unit_of_8(words: vec4<u32>) -> Unit8 { return words.xy; }
fn unit_of_16(words: vec4<u32>) -> Unit16 { return words; }
