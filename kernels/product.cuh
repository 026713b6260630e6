// The terms of `sparse_columns` and `sparse_stream`: an entry's value times a pack of the dense row that it selects.

FUNCTION u32 column_of(const Params& params, u32 entry) { return ((const u32*)params.windows[ENTRY_COLUMNS])[entry]; }
FUNCTION Number value_of(const Params& params, u32 entry) { return ((const Number*)params.windows[ENTRY_VALUES])[entry]; }

FUNCTION Terms product(const Params& params, const Cursor& at, u32 column, Number value) {
    Terms factors = evaluate(params, advance(at, params.step, column));
#pragma unroll
    for (Number& factor : factors.items) factor = times(value, factor);
    return factors;
}

// An index into shared memory, with a gap after every 32 entries so that rows of equal length do not share one bank.
FUNCTION u32 padded(u32 at) { return at + at / 32; }
