// Writes a thread's RESULTS: as one unit if the destination is packed, and otherwise one by one.

fn store(at: Cursor, results: Results) {
    var words = vec4(0u);
    for (var lane = 0u; lane < RESULTS; lane++) {
        if ${packed} {
            words |= placed_${bits}(results[lane], lane, ${size});
        } else {
            out[position(at, 0u, lane)] = unit_of_${unit}(placed_${bits}(results[lane], 0u, ${size}));
        }
    }
    if ${packed} {
        out[position(at, 0u, 0u) / WIDTH] = unit_of_${unit}(words);
    }
}
