// The operands of `sparse_columns` and `sparse_stream`.

struct Params {
    Columns *out, *partials;
    const u32* starts;
    const Target* targets;
    const u32* columns;
    const Number* values;
    const Columns* dense;
    i64 first_group;
    i64 pieces;
    // Pieces in one block, and blocks across the packs of one piece.
    i64 per_group, tiles;
    // Packs of columns in a row of the result.
    i64 packs;
    // Whether any row has several pieces. If not, `targets` is absent.
    i64 split;
    // Rows in one batch.
    i64 rows;
    // The dense operand's layout, in packs.
    i64 start, batch_stride, row_stride, pack_stride;
};

FUNCTION Target target_of(const Params& params, u32 piece) {
    return params.split ? params.targets[piece] : Target{piece, FINAL};
}

// An entry's value times a pack of the dense row that it selects.
FUNCTION Columns product(const Params& params, u32 entry, u32 batch, i64 pack) {
    i64 origin = params.start + batch * params.batch_stride + pack * params.pack_stride;
    Columns factors = params.dense[origin + params.columns[entry] * params.row_stride];
    Number value = params.values[entry];
#pragma unroll
    for (Number& factor : factors.items) factor = times(value, factor);
    return factors;
}
