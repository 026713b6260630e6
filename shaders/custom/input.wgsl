// Reads one of a user's tensors, whose fields start at ${first}.

fn public_${user}_size(dim: u32) -> u32 { return select(1u, field(${first} + PLACEMENT_FIELDS + min(dim, ${last})), dim < ${rank}); }

fn public_${user}_stride(dim: u32) -> i32 {
    return bitcast<i32>(select(0u, field(${first} + PLACEMENT_FIELDS + ${rank} + min(dim, ${last})), dim < ${rank}));
}

fn bits_of_${name}(position: u32) -> ${bits} {
    return extract_${bits}(unit_of_${buffer}(position / (${unit}u / ${size}u)), position % (${unit}u / ${size}u), ${size});
}

fn read_${name}(wanted: Access) -> Value_${dtype} {
    let is_inside = is_allowed(${tensor}, wanted);
    return value_${dtype}(select(${bits}(), bits_of_${name}(select(0u, wanted.position, is_inside)), is_inside));
}

fn public_${user}_get(${indices}) -> Value_${dtype} { return read_${name}(${wanted}); }
fn public_${user}_at(offset: i32) -> Value_${dtype} { return read_${name}(displaced(${first}, offset)); }
