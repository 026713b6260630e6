// The terms of `sparse_columns` and `sparse_stream`: an entry's value times a pack of the dense row that it selects.

@group(0) @binding(6) var<storage, read> columns: array<u32>;
@group(0) @binding(7) var<storage, read> values: array<Number>;

fn product(at: Cursor, entry: u32) -> Terms {
    let value = values[entry];
    var factors = evaluate(advance(at, per_chunk(), columns[entry]));
    for (var lane = 0u; lane < WIDTH; lane++) {
        factors[lane] = times(value, factors[lane]);
    }
    return factors;
}
