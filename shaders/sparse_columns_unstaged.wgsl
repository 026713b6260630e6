// `sparse_columns` for software drivers, which pay even for a barrier that is never reached.

fn stage(first: u32, end: u32, thread: u32) -> u32 { return 0u; }

fn terms_of(at: Cursor, per_row: Cursor, entry: u32, base: u32) -> Terms {
    return product(advance(at, per_row, columns[entry]), values[entry]);
}
