// A reduction with one thread per lane. Neighbouring threads take neighbouring terms, or neighbouring
// outputs if those lie closer together.

const PARTS = LANES / LANES_AT_ONCE;
const CHUNKS = GROUP / PARTS;

// The extra column spreads the rows over all banks.
var<workgroup> lanes: array<array<Number, LANES + 1u>, CHUNKS * RESULTS>;

// Adds a gap after every BANKS lanes, which avoids bank conflicts when each thread holds several lanes.
fn column(lane: u32) -> u32 { return lane + lane / BANKS; }

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = (launch.first_group + group.x) * CHUNKS;
    let slot = select(thread / PARTS, thread % CHUNKS, has(ACROSS));
    let lane = select(thread % PARTS, thread / CHUNKS, has(ACROSS)) * LANES_AT_ONCE;
    if first + slot < launch.params.items {
        let own = lane_totals(chunk_of(first + slot), lane);
        for (var at = 0u; at < WIDTH; at++) {
            lanes[slot * RESULTS + at % RESULTS][column(lane + at / RESULTS)] = own[at];
        }
    }
    workgroupBarrier();
    if thread < CHUNKS && first + thread < launch.params.items {
        var totals = neutrals();
        for (var next = 0u; next < rolled(LANES); next++) {
            for (var at = 0u; at < RESULTS; at++) {
                totals[at] = combine(totals[at], lanes[thread * RESULTS + at][column(next)]);
            }
        }
        store_totals(chunk_of(first + thread), totals);
    }
}
