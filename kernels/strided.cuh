// The loops of `copy` and `transpose`.

// One loop, and what a step along it adds to each position, in units.
struct Step {
    i64 size, dst, src;
    // The index within the innermost loop.
    i64 inner;
};

struct Position {
    i64 dst, src;
    u32 inner;
};

// The positions that `number` stands for in the loops from FIRST outwards.
template <int FIRST, typename Params> __device__ inline Position locate(const Params& params, u32 number) {
    Position at = {params.dst_start, params.src_start, 0};
    // Unrolled, because a run-time index would copy the parameters to local memory.
#pragma unroll
    for (int axis = FIRST; axis < 8; axis++) {
        if (axis >= int(params.rank)) break;
        const Step& step = params.steps[axis];
        u32 index = number;
        // Division is slow, and the outermost loop needs none.
        if (axis + 1 < int(params.rank)) {
            number /= u32(step.size);
            index -= number * u32(step.size);
        }
        at.dst += index * step.dst;
        at.src += index * step.src;
        at.inner += index * u32(step.inner);
    }
    return at;
}
