// The digit histogram of a radix sort. Each thread counts the digits of one chunk of keys, or ranks them from given
// starts if CARRIED is set. No thread needs another, so there is no barrier.

KERNEL(const Params params) {
    // The counters are in shared memory, since registers cannot be indexed by data. Each thread has its own column, and
    // so its own bank.
    __shared__ u32 counters[BINS][GROUP];

    u32 thread = threadIdx.x, item = (u32(params.first_group) + blockIdx.x) * GROUP + thread;
    if (item >= u32(params.items)) return;
    Chunk chunk = chunk_of(params, item);
    bool ranks = params.flags & CARRIED;
    const u32* starts = (const u32*)params.windows[WINDOWS - 1] + chunk.at.places[EXTRA];
    for (u32 bin = 0; bin < BINS; bin++) counters[bin][thread] = ranks ? starts[bin * argument(params, PER_BIN)] : 0;
    for (u32 number = chunk.first; number < chunk.end; number++) {
        Cursor at = advance(chunk.at, params.loops[INNER].strides[0], number);
        u32 rank = counters[evaluate(params, at)[0] % BINS][thread]++;
        if (ranks) store(params, at, {rank});
    }
    if (ranks) return;
    for (u32 bin = 0; bin < BINS; bin++) {
        store(params, chunk.at, {counters[bin][thread]});
        chunk.at.places[0] += argument(params, PER_BIN);
    }
}
