// Sums with one thread per piece and pack of WIDTH columns. Neighbouring threads take neighbouring packs, so their
// loads and stores coalesce. The kernel defines `stage` and `terms_of`.

fn add(a: Terms, b: Terms) -> Terms {
    var sums: Terms;
    for (var lane = 0u; lane < WIDTH; lane++) {
        sums[lane] = plus(a[lane], b[lane]);
    }
    return sums;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = launch.first_group + group.x;
    let per_group = argument(PER_GROUP);
    let tiles = argument(TILES);
    let threads = GROUP / per_group;
    let lowest = argument(FIRST) + number / tiles * per_group;
    let base = stage(lowest, min(lowest + per_group, argument(END)), thread);
    let piece = lowest + thread / threads;
    let column = (number % tiles * threads + thread % threads) * WIDTH;
    if thread / threads >= per_group || piece >= argument(END) || column >= launch.params.terms {
        return;
    }
    let destination = target_of(piece);
    let at = place_of(destination.row, column);
    let end = start_of(piece + 1u);
    // Software drivers would load this again for each term.
    let per_row = per_chunk();
    var sums = Terms();
    for (var first = start_of(piece); first < end; first += BLOCK) {
        var block = Terms();
        for (var term = first; term < min(first + BLOCK, end); term++) {
            block = add(block, terms_of(at, per_row, term, base));
        }
        sums = add(sums, block);
    }
    store_sums(at, destination.slot, sums);
}
