// Sparse × dense with one thread per piece and pack of columns: for software drivers, which pay even for a barrier that is
// never reached, and for a device with too little shared memory to balance it.

fn column_at(entry: u32) -> u32 { return columns[entry]; }
fn value_at(entry: u32) -> Number { return screened(value_of(entry), false); }
