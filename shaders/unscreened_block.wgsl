// Combines one block of a sparse product's terms by anything but addition. A guarded device checks each operation.

fn block_sum(at: Cursor, per_row: Cursor, first: u32, end: u32) -> Terms {
    var sums = no_terms();
    for (var entry = first; entry < end; entry++) {
        sums = add(sums, product(advance(at, per_row, column_at(entry)), value_of(entry)));
    }
    return sums;
}
