// The terms of `sparse_columns` and `sparse_stream`: an entry's value times a pack of the dense row that it selects.

@group(0) @binding(6) var<storage, read> columns: array<u32>;
@group(0) @binding(7) var<storage, read> values: array<Number>;

fn product(row: Cursor, value: Number) -> Terms {
    var factors = evaluate(row);
    for (var lane = 0u; lane < WIDTH; lane++) {
        factors[lane] = times(value, factors[lane]);
    }
    return factors;
}

// An index into shared memory, with a gap after every 32 entries so that rows of equal length do not share one bank.
fn padded(at: u32) -> u32 { return at + at / 32u; }
