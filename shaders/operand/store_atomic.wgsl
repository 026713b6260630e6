// Writes 1- or 2-byte results. One XOR changes an element's own bits, whatever happens to its neighbours.

fn store(at: Cursor, results: Results) {
    const per_word = 4u / ${size}u;
    for (var lane = 0u; lane < RESULTS; lane++) {
        let own = position(at, 0u, lane);
        let old = extract_word(unit_of_out(own / per_word), own % per_word, ${size});
        atomicXor(&out[own / per_word], placed_word(old ^ results[lane], own % per_word, ${size}).x);
    }
}
