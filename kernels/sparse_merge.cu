// Sums consecutive rows, such as the partial sums of a long row, with one thread per piece and column.

KERNEL(const Params params) {
    sum_own_piece(params, [&](const Cursor& at, u32 row) { return evaluate(params, advance(at, params.step, row)); });
}
