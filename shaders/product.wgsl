// The terms of a sparse product: an entry's value times a pack of the dense row that it selects.

@group(0) @binding(LISTS + 4u) var<storage, read> columns: array<u32>;
@group(0) @binding(LISTS + 5u) var<storage, read> values: array<Number>;

// Without values, a placeholder is bound, which has one element to read.
fn value_of(entry: u32) -> Number {
    return select(values[select(entry, 0u, has(UNWEIGHTED))], scalar_${number}(NEUTRAL), has(UNWEIGHTED));
}

fn product(row: Cursor, value: Number) -> Terms {
    var factors = evaluate(row);
    for (var lane = 0u; lane < WIDTH; lane++) {
        factors[lane] = times(value, factors[lane]);
    }
    return factors;
}
