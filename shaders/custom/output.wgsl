// Writes one of a user's tensors, whose elements have 4 or 8 bytes.

fn public_${user}_set(${indices} value: Value_${dtype}) {
    let wanted = ${wanted};
    if is_allowed(${tensor}, wanted) {
        ${buffer}[wanted.position] = stored_${dtype}(value);
    }
}
