// The terms of `sparse_columns` and `sparse_stream`: an entry's value times a pack of the dense row that it selects.

FUNCTION Terms product(const Params& params, const Cursor& at, u32 entry) {
    Terms factors = evaluate(params, advance(at, params.step, ((const u32*)params.windows[ENTRY_COLUMNS])[entry]));
    Number value = ((const Number*)params.windows[ENTRY_VALUES])[entry];
#pragma unroll
    for (Number& factor : factors.items) factor = times(value, factor);
    return factors;
}
