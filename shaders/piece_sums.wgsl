// The entry point of the sparse kernels in which each thread sums its own piece alone, for one pack of WIDTH columns.
// Neighbouring threads take neighbouring packs, so their loads and stores coalesce. The kernel defines `block_sum`.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = launch.first_group + group.x;
    let per_group = argument(PER_GROUP);
    let threads = GROUP / per_group;
    let piece = argument(FIRST) + number / argument(TILES) * per_group + thread / threads;
    let column = (number % argument(TILES) * threads + thread % threads) * WIDTH;
    if thread / threads >= per_group || piece >= argument(END) || column >= launch.params.terms {
        return;
    }
    let destination = target_of(piece);
    let at = place_of(destination.row, column);
    let end = start_of(piece + 1u);
    // Hoisted out of the loops, since software drivers would load this again for each term.
    let per_row = per_chunk();
    var sums = no_terms();
    for (var first = start_of(piece); first < end; first += BLOCK) {
        sums = add(sums, block_sum(at, per_row, first, min(first + BLOCK, end)));
    }
    store_sums(at, destination.slot, sums);
}
