// A formula over whole rows, such as a softmax. 2^shift threads hold a row in their registers. Each of the formula's PASSES
// puts its terms in shared memory, where they are folded in the order of a reduction.

KERNEL(const Params params) {
    __shared__ Number cells[EACH * GROUP];

    u32 shift = shift_of(params), own = threadIdx.x & ((1 << shift) - 1), len = params.terms;
    u32 item = group_number(params) * (GROUP >> shift) + (threadIdx.x >> shift);
    // Threads past the last row repeat it, and store nothing.
    Cursor row = locate<OUTER>(params, params.start, min(item, u32(params.items) - 1));
    Number *terms = cells + (threadIdx.x - own) * EACH, elements[EACH], totals[PASSES] = {};
    auto each = [&](auto visit) {
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) {
            if (own + (turn << shift) < len) visit(elements[turn], own + (turn << shift));
        }
    };
    auto cursor = [&](u32 at) { return advance(row, params.loops[INNER].strides[0], at); };
    each([&](Number& element, u32 at) { element = evaluate(params, cursor(at))[0]; });

#pragma unroll
    for (u32 pass = 0; pass < PASSES; pass++) {
        bool is_max = MAXIMA >> pass & 1;
        auto fold = [&](u32 first, u32 end, u32 step) {
            Number total = is_max ? terms[first] : 0;
#pragma unroll 4
            for (u32 at = first; at < min(end, len); at += step) total = is_max ? TYPED(max_, DTYPE)(total, terms[at]) : plus(total, terms[at]);
            return total;
        };
        each([&](Number& element, u32 at) {
            Number value = terms[at] = term_of_pass(params, element, totals, pass);
            if (KEEPS && pass + 1 == PASSES) element = value;
        });
        __syncthreads();
        // Each lane's total replaces its first term, and then each chunk's total its first lane.
        u32 chunk = own / LANES * CHUNK, lane = chunk + own % LANES;
        if (lane < len) terms[lane] = fold(lane, chunk + CHUNK, LANES);
        __syncthreads();
        if (lane == chunk && chunk < len) terms[chunk] = fold(chunk, chunk + LANES, 1);
        __syncthreads();
        totals[pass] = fold(0, len, CHUNK);
        __syncthreads();
    }

    if (item >= u32(params.items)) return;
    if (ELEMENTWISE) each([&](Number element, u32 at) { store(params, cursor(at), {finish(params, element, totals)}); });
    else if (own == 0) store(params, row, {finish(params, 0, totals)});
}
