// A reduction with one thread per lane. Neighbouring threads take neighbouring terms, or neighbouring
// outputs if those lie closer together.

enum : u32 { CHUNKS = GROUP / LANES };

KERNEL(const Params params) {
    __shared__ Number totals[CHUNKS][LANES + 1];

    u32 first = (u32(params.first_group) + blockIdx.x) * CHUNKS, thread = threadIdx.x;
    bool across = params.flags & ACROSS;
    u32 slot = across ? thread % CHUNKS : thread / LANES, lane = across ? thread / CHUNKS : thread % LANES;
    if (first + slot < u32(params.items)) totals[slot][lane] = lane_total(params, chunk_of(params, first + slot), lane);
    __syncthreads();
    if (thread >= CHUNKS || first + thread >= u32(params.items)) return;
    Number total = scalar_dword(params, NEUTRAL);
#pragma unroll
    for (u32 at = 0; at < LANES; at++) total = combine(params, total, totals[thread][at]);
    store(params, chunk_of(params, first + thread).at, {finish(params, total)});
}
