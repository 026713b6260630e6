// Sparse × dense with one thread per piece and pack of columns.

KERNEL(const Params params) {
    sum_pieces(params, [&](const Cursor& at, u32 entry) { return product(params, at, entry); });
}
