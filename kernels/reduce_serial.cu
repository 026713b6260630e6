// A reduction with one thread per chunk, for few terms.

KERNEL(const Params params) {
    u32 item = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (item >= u32(params.items)) return;
    Chunk chunk = chunk_of(params, item);
    Terms totals = neutrals(params);
    for (u32 lane = 0; lane < min(LANES, chunk.end - chunk.first); lane += LANES_AT_ONCE) {
        Terms own = lane_totals<1>(params, chunk, lane);
#pragma unroll
        for (u32 at = 0; at < WIDTH; at++) totals.items[at % RESULTS] = combine(params, totals[at % RESULTS], own[at]);
    }
    store_totals(params, chunk, totals);
}
