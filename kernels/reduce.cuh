// The first half of the reduction order: a lane takes every LANES-th term of its chunk.

FUNCTION Number lane_total(const Params& params, const Chunk& chunk, u32 lane) {
    Number total = scalar_dword(params, NEUTRAL);
    if (params.ranks[INNER] == 1) {
        // With no branch between them, several loads are in flight at once.
#pragma unroll 4
        for (u32 at = chunk.first + lane; at < chunk.end; at += LANES) {
            total = combine(params, total, evaluate(params, advance(chunk.at, params.loops[INNER].strides[0], at))[0]);
        }
        return total;
    }
#pragma unroll 1
    for (u32 at = chunk.first + lane; at < chunk.end; at += LANES) {
        total = combine(params, total, evaluate(params, locate<INNER>(params, chunk.at, at))[0]);
    }
    return total;
}
