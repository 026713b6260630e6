// The terms of `sparse_columns` and `sparse_stream`: an entry's value times a pack of the dense row that it selects.

FUNCTION Columns product(const Params& params, u32 entry, u32 batch, i64 pack) {
    i64 origin = params.start + batch * params.batch_stride + pack * params.pack_stride;
    Columns factors = params.dense[origin + params.columns[entry] * params.row_stride];
    Number value = params.values[entry];
#pragma unroll
    for (Number& factor : factors.items) factor = times(value, factor);
    return factors;
}
