// Sparse × dense with one thread per piece and pack of columns, for a device with too little shared memory to balance it.

KERNEL(const Params params) {
    sum_own_piece(params, [&](const Cursor& at, u32 entry) { return product(params, at, column_of(params, entry), value_of(params, entry)); });
}
