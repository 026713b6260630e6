// Sparse × dense with one thread per piece and pack of columns.

fn terms_of(at: Cursor, entry: u32) -> Terms { return product(at, entry); }
