// A reduction with one thread per lane. Neighbouring threads take neighbouring terms, or neighbouring
// outputs if those lie closer together.

enum : u32 { PARTS = LANES / LANES_AT_ONCE, CHUNKS = GROUP / PARTS };

// Adds a gap after every BANKS lanes, which avoids bank conflicts when each thread holds several lanes.
FUNCTION u32 column(u32 lane) { return lane + lane / BANKS; }

KERNEL(const Params params) {
    // The extra column spreads the rows over all banks.
    __shared__ Number lanes[CHUNKS * RESULTS][LANES + 1];

    u32 first = (u32(params.first_group) + blockIdx.x) * CHUNKS, thread = threadIdx.x;
    bool across = params.flags & ACROSS;
    u32 slot = across ? thread % CHUNKS : thread / PARTS, lane = (across ? thread / CHUNKS : thread % PARTS) * LANES_AT_ONCE;
    if (first + slot < u32(params.items)) {
        Terms own = lane_totals<4>(params, chunk_of(params, first + slot), lane);
#pragma unroll
        for (u32 at = 0; at < WIDTH; at++) lanes[slot * RESULTS + at % RESULTS][column(lane + at / RESULTS)] = own[at];
    }
    __syncthreads();
    if (thread >= CHUNKS || first + thread >= u32(params.items)) return;
    Terms totals = neutrals(params);
#pragma unroll 8
    for (u32 next = 0; next < LANES; next++) {
#pragma unroll
        for (u32 at = 0; at < RESULTS; at++) totals.items[at] = combine(params, totals[at], lanes[thread * RESULTS + at][column(next)]);
    }
    store_totals(params, chunk_of(params, first + thread), totals);
}
