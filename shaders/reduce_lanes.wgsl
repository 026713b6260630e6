// A reduction with one thread per lane. Neighbouring threads take neighbouring terms, or neighbouring
// outputs if those lie closer together.

const CHUNKS = GROUP / LANES;

var<workgroup> totals: array<array<Number, LANES + 1u>, CHUNKS>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = (launch.first_group + group.x) * CHUNKS;
    let slot = select(thread / LANES, thread % CHUNKS, has(ACROSS));
    let lane = select(thread % LANES, thread / CHUNKS, has(ACROSS));
    if first + slot < launch.params.items {
        totals[slot][lane] = lane_total(chunk_of(first + slot), lane);
    }
    workgroupBarrier();
    if thread < CHUNKS && first + thread < launch.params.items {
        var total = scalar_$number(NEUTRAL);
        for (var at = 0u; at < rolled(LANES); at++) {
            total = combine(total, totals[thread][at]);
        }
        store(chunk_of(first + thread).at, Results(finish(total)));
    }
}
