// Sums consecutive rows, such as the partial sums of a long row, with one thread per piece and column.

fn block_sum(at: Cursor, per_row: Cursor, first: u32, end: u32) -> Terms {
    var sums = no_terms();
    for (var row = first; row < end; row++) {
        sums = add(sums, evaluate(advance(at, per_row, row)));
    }
    return sums;
}
