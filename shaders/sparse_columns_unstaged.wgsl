// `sparse_columns` for software drivers, which pay even for a barrier that is never reached.

fn terms_of(at: Cursor, per_row: Cursor, entry: u32) -> Terms {
    return product(advance(at, per_row, columns[entry]), values[entry]);
}
