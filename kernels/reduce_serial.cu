// A reduction with one thread per chunk, for few terms.

KERNEL(const Params params) {
    u32 item = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (item >= u32(params.items)) return;
    Chunk chunk = chunk_of(params, item);
    Number total = scalar_dword(params, NEUTRAL);
    for (u32 lane = 0; lane < min(LANES, chunk.end - chunk.first); lane++) {
        total = combine(params, total, lane_total(params, chunk, lane));
    }
    store(params, chunk.at, {finish(params, total)});
}
