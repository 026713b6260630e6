// An operand that needs no atomics, because no two threads write to the same unit.

@group(0) @binding(${binding}) var<storage, ${access}> ${name}: array<Unit${unit}>;

fn unit_of_${name}(at: u32) -> vec4<u32> { return words_of_${unit}(${name}[at]); }
