// An operand in which each unit that a thread writes is that thread's alone.

@group(0) @binding(${binding}) var<storage, ${access}> ${name}: array<Unit${unit}>;

fn unit_of_${name}(at: u32) -> vec4<u32> { return words_of_${unit}(${name}[at]); }
