// Any elementwise op or copy. A thread computes its position once, then takes up to RUN packs of the innermost loop.
// The EXTRA place of the cursor holds its index along that loop.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let thread = (launch.first_group + group.x) * GROUP + lane;
    if thread >= launch.params.items {
        return;
    }
    var at = locate(start(), OUTER, 0u, thread);
    let run = select(RUN, rolled(RUN), RUN > 4u);
    // Hoisted out of the loop, since software drivers would load these again in each iteration.
    let step = per_chunk();
    let end = launch.params.terms;
    for (var taken = 0u; taken < run; taken++) {
        if position(at, EXTRA, 0u) >= end {
            break;
        }
        store(at, evaluate(at));
        at = advance(at, step, 1u);
    }
}
