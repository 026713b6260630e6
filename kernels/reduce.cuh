// Step one of the reduction order: a lane combines every LANES-th term of its chunk. A thread's WIDTH elements are
// either one lane of RESULTS outputs, or LANES_AT_ONCE lanes of one output.

enum : u32 { LANES_AT_ONCE = WIDTH / RESULTS };

FUNCTION Terms neutrals(const Params& params) {
    Terms all;
#pragma unroll
    for (Term& one : all.items) one = scalar_dword(params, NEUTRAL);
    return all;
}

FUNCTION Terms combined(const Params& params, Terms a, Terms b) {
#pragma unroll
    for (u32 at = 0; at < WIDTH; at++) a.items[at] = combine(params, a[at], b[at]);
    return a;
}

template <int IN_FLIGHT> FUNCTION Terms lane_totals(const Params& params, const Chunk& chunk, u32 lane) {
    Terms totals = neutrals(params);
    if (params.ranks[INNER] == 1) {
        // With no branch between them, several loads are in flight at once.
#pragma unroll IN_FLIGHT
        for (u32 at = chunk.first + lane; at < chunk.end; at += LANES) {
            totals = combined(params, totals, evaluate(params, advance(chunk.at, params.loops[INNER].strides[0], at)));
        }
        return totals;
    }
#pragma unroll 1
    for (u32 at = chunk.first + lane; at < chunk.end; at += LANES) {
        totals = combined(params, totals, evaluate(params, locate<INNER>(params, chunk.at, at)));
    }
    return totals;
}

FUNCTION void store_totals(const Params& params, const Chunk& chunk, Terms totals) {
    Results results = {};
#pragma unroll
    for (u32 at = 0; at < RESULTS; at++) results.items[at] = finish(params, totals[at]);
    store(params, chunk.at, results);
}
