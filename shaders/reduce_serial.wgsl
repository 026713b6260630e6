// A reduction with one thread per chunk: for few terms, and for software drivers.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = (launch.first_group + group.x) * GROUP + thread;
    if item >= launch.params.items {
        return;
    }
    let chunk = chunk_of(item);
    var totals = neutrals();
    for (var lane = 0u; lane < min(LANES, chunk.end - chunk.first); lane += LANES_AT_ONCE) {
        let own = lane_totals(chunk, lane);
        for (var at = 0u; at < WIDTH; at++) {
            totals[at % RESULTS] = combine(totals[at % RESULTS], own[at]);
        }
    }
    store_totals(chunk, totals);
}
