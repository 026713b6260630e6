// Any elementwise op or copy. A thread finds its place once, then takes up to RUN packs of the innermost
// loop, which the extra position counts.

KERNEL(const Params params) {
    u32 thread = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (thread >= u32(params.items)) return;
    Cursor first = locate<OUTER>(params, params.start, thread);

    // All loads are issued before the first store, so that they wait for memory together.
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
