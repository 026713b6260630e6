// Sums consecutive rows, such as the partial sums of a long row, with one thread per piece and column.

fn terms_of(at: Cursor, per_row: Cursor, row: u32) -> Terms { return evaluate(advance(at, per_row, row)); }
