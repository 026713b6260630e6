// The entry point of the sparse kernels in which each thread sums its own piece alone. The kernel defines `terms_of`.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let share = share_of(group.x, thread);
    if share.is_idle {
        return;
    }
    let end = start_of(share.piece + 1u);
    // Hoisted out of the loops, since software drivers would load this again for each term.
    let per_row = per_chunk();
    var sums = Terms();
    for (var first = start_of(share.piece); first < end; first += BLOCK) {
        var block = Terms();
        for (var term = first; term < min(first + BLOCK, end); term++) {
            block = add(block, terms_of(share.at, per_row, term));
        }
        sums = add(sums, block);
    }
    store_sums(share.at, share.slot, sums);
}
