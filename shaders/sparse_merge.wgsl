// Sums consecutive rows, such as the partial sums of a long row, with one thread per piece and column.

fn stage(first: u32, end: u32, thread: u32) -> u32 { return 0u; }
fn terms_of(at: Cursor, per_row: Cursor, row: u32, base: u32) -> Terms { return evaluate(advance(at, per_row, row)); }
