// A prefix sum over spans of up to LANES blocks. A block of threads loads CELLS terms together, and scans them in shared
// memory. Each span takes 2^shift cells.

KERNEL(const Params params) {
    __shared__ Number cells[CELLS + CELLS / 32];
    // The total of each block of terms, and the sum of the totals before it in its span.
    __shared__ Number totals[CELLS / LANES], earlier[CELLS / LANES];

    u32 thread = threadIdx.x, shift = shift_of(params), spans = CELLS >> shift, threads = GROUP / spans;
    bool across = params.flags & ACROSS;
    u32 slot = across ? thread % spans : thread / threads, own = across ? thread / spans : thread % threads;
    u32 item = group_number(params) * spans + slot, base = slot << shift;
    Chunk chunk = chunk_of(params, min(item, u32(params.items) - 1));
    u32 len = item < u32(params.items) ? chunk.end - chunk.first : 0;
    auto cursor = [&](u32 at) { return advance(chunk.at, params.loops[INNER].strides[0], chunk.first + at); };
#pragma unroll 4
    for (u32 at = own; at < 1 << shift; at += threads) cells[padded(base + at)] = at < len ? evaluate(params, cursor(at))[0] : 0;
    __syncthreads();

    if (thread < CELLS / LANES) {
        Number running = 0;
#pragma unroll 8
        for (u32 at = 0; at < LANES; at++) {
            Number before = running, &cell = cells[padded(thread * LANES) + at];
            running = plus(running, cell);
            cell = params.flags & EXCLUSIVE ? before : running;
        }
        totals[thread] = running;
    }
    __syncthreads();
    if (thread < CELLS / LANES) {
        Number sum = 0;
        for (u32 block = (thread * LANES >> shift << shift) / LANES; block < thread; block++) sum = plus(sum, totals[block]);
        earlier[thread] = sum;
    }
    __syncthreads();

    Number carry = params.flags & CARRIED ? ((const Number*)params.windows[LISTS])[chunk.at.places[EXTRA]] : 0;
    // A span's total is its last running sum, and the destination does not move along the terms then.
#pragma unroll 4
    for (u32 at = params.flags & TOTALS && len > 0 ? len - 1 + own : own; at < len; at += threads) {
        store(params, cursor(at), {finish(params, plus(plus(carry, earlier[(base + at) / LANES]), cells[padded(base + at)]))});
    }
}
