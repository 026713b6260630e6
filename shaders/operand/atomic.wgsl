// An operand of 1- or 2-byte elements, whose words are written by several threads.

@group(0) @binding(${binding}) var<storage, read_write> ${name}: array<atomic<u32>>;

fn unit_of_${name}(at: u32) -> vec4<u32> { return words_of_4(atomicLoad(&${name}[at])); }
