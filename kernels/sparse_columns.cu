// Sparse × dense with one thread per piece and pack of columns. Many threads need each entry, so the first STAGE of a
// block's are loaded once, coalesced, into shared memory.

KERNEL(const Params params) {
    __shared__ u32 columns[STAGE + STAGE / 32];
    __shared__ Number values[STAGE + STAGE / 32];

    u32 first = first_piece(params), end = min(first + u32(argument(params, PER_GROUP)), u32(argument(params, END)));
    u32 base = start_of(params, first), count = min(STAGE, start_of(params, end) - base);
    for (u32 at = threadIdx.x; at < count; at += GROUP) {
        columns[padded(at)] = column_of(params, base + at);
        values[padded(at)] = value_of(params, base + at);
    }
    __syncthreads();
    sum_pieces(params, [&](const Cursor& at, u32 entry) {
        u32 own = entry - base;
        u32 column = own < STAGE ? columns[padded(own)] : column_of(params, entry);
        return product(params, at, column, own < STAGE ? values[padded(own)] : value_of(params, entry));
    });
}
