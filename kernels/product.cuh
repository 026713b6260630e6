// The terms of a sparse product: an entry's value times a pack of the dense row that it selects.

FUNCTION u32 column_of(const Params& params, u32 entry) { return ((const u32*)params.windows[ENTRY_COLUMNS])[entry]; }

FUNCTION Number value_of(const Params& params, u32 entry) {
    return params.flags & UNWEIGHTED ? scalar_dword(params, NEUTRAL) : ((const Number*)params.windows[ENTRY_VALUES])[entry];
}

FUNCTION Terms product(const Params& params, const Cursor& at, u32 column, Number value) {
    Terms factors = evaluate(params, advance(at, params.step, column));
#pragma unroll
    for (Number& factor : factors.items) factor = times(value, factor);
    return factors;
}
