// Any elementwise op or copy. A thread computes its position once, then takes up to RUN packs of the innermost loop.
// The EXTRA place of the cursor holds its index along that loop.

KERNEL(const Params params) {
    u32 thread = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (thread >= u32(params.items)) return;
    Cursor first = locate<OUTER>(params, params.start, thread);

    // All loads are issued before the first store, so that their latencies overlap.
    Results results[RUN];
#pragma unroll
    for (u32 taken = 0; taken < RUN; taken++) {
        Cursor at = advance(first, params.step, taken);
        if (u32(at.places[EXTRA]) < u32(params.terms)) results[taken] = evaluate(params, at);
    }
#pragma unroll
    for (u32 taken = 0; taken < RUN; taken++) {
        Cursor at = advance(first, params.step, taken);
        if (u32(at.places[EXTRA]) < u32(params.terms)) store(params, at, results[taken]);
    }
}
