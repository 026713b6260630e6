// Sparse × dense with one thread per piece and pack of columns. Many threads need each entry, so the first STAGE of a
// workgroup's are loaded once, coalesced, into shared memory.

var<workgroup> staged_columns: array<u32, STAGE + STAGE / 32u>;
var<workgroup> staged_values: array<Number, STAGE + STAGE / 32u>;

// Gives the first entry that it stages.
fn stage(first: u32, end: u32, thread: u32) -> u32 {
    let base = start_of(first);
    for (var at = thread; at < min(STAGE, start_of(end) - base); at += GROUP) {
        staged_columns[padded(at)] = columns[base + at];
        staged_values[padded(at)] = values[base + at];
    }
    workgroupBarrier();
    return base;
}

fn terms_of(at: Cursor, per_row: Cursor, entry: u32, base: u32) -> Terms {
    var column = 0u;
    var value = Number();
    if entry - base < STAGE {
        column = staged_columns[padded(entry - base)];
        value = staged_values[padded(entry - base)];
    } else {
        column = columns[entry];
        value = values[entry];
    }
    return product(advance(at, per_row, column), value);
}
