// Loads a thread's WIDTH elements of a source: as one unit if it is packed, and otherwise one by one.

fn load_${name}(at: Cursor) -> array<${bits}, WIDTH> {
    const per_unit = ${unit}u / ${size}u;
    var values: array<${bits}, WIDTH>;
    var words = vec4(0u);
    if ${packed} {
        words = unit_of_${buffer}(position(at, ${place}, 0u) / per_unit);
    }
    for (var lane = 0u; lane < WIDTH; lane++) {
        let own = position(at, ${place}, lane);
        if !${packed} {
            words = unit_of_${buffer}(own / per_unit);
        }
        values[lane] = extract_${bits}(words, select(own % per_unit, lane, ${packed}), ${size});
    }
    return values;
}
