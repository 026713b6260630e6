// Writes one of a user's tensors, whose elements have 1 or 2 bytes. Clearing and setting bits atomically leaves the
// neighbours alone, and gives the right value even if several threads write it.

fn public_${user}_set(${indices} value: Value_${dtype}) {
    const per_word = 4u / ${size}u;
    let wanted = ${wanted};
    if is_allowed(${tensor}, wanted) {
        let ones = placed_word(stored_${dtype}(value), wanted.position % per_word, ${size}).x;
        let all = placed_word((1u << (8u * ${size}u)) - 1u, wanted.position % per_word, ${size}).x;
        atomicAnd(&${buffer}[wanted.position / per_word], ones | ~all);
        atomicOr(&${buffer}[wanted.position / per_word], ones);
    }
}
