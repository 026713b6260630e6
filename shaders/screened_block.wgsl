// Sums one block of a sparse product's terms. The kernel defines `column_at`, and `value_at`, which is screened.
//
// A guarded device checks no operation here. It notes the range of the dense factors, and sums the block again in the rare
// case that one of them, or a value, was too small or too large.

// The entry that those two functions count from.
var<private> first_entry: u32;

fn block_sum(at: Cursor, per_row: Cursor, first: u32, end: u32) -> Terms {
    var sums = Terms();
    var range = EMPTY_RANGE;
    for (var entry = first; entry < end; entry++) {
        let value = value_at(entry);
        var factors = evaluate(advance(at, per_row, column_at(entry)));
        for (var lane = 0u; lane < WIDTH; lane++) {
            range = widened(range, factors[lane]);
            sums[lane] = quick_plus(sums[lane], quick_times(value, factors[lane]));
        }
    }
    if is_unsafe(range) || needs_redoing(sums[0]) {
        sums = Terms();
        for (var entry = first; entry < end; entry++) {
            sums = add(sums, product(advance(at, per_row, column_at(entry)), value_of(first_entry + entry)));
        }
    }
    return sums;
}
