// A dense product at some entries only. 2^shift neighbouring threads take the lanes of one entry's sum, so their loads
// coalesce, and then one thread adds the lanes. The second and third outer loops step along the rows of the factors.

// Left to choose its own number of registers, ptxas spills a few.
KERNEL_WITH_BOUNDS(GROUP, 4)(const Params params) {
    __shared__ Number lanes[CELLS + CELLS / 32];

    u32 thread = threadIdx.x, shift = shift_of(params), first = group_number(params) * (CELLS >> shift), depth = params.terms;
    u32 entries = min(CELLS >> shift, u32(params.items) - first);
    const Cursor* strides = params.loops[OUTER].strides;
    Number total = 0;
    for (u32 chunk = 0; chunk < depth; chunk += CHUNK) {
        for (u32 cell = thread; cell < entries << shift; cell += GROUP) {
            u32 entry = first + (cell >> shift);
            Cursor rows = advance(params.start, strides[1], ((const u32*)params.windows[LISTS])[entry]);
            rows = advance(rows, strides[2], ((const u32*)params.windows[LISTS + 1])[entry]);
            Number sum = 0;
#pragma unroll 4
            for (u32 k = chunk + (cell & ((1 << shift) - 1)); k < min(chunk + CHUNK, depth); k += LANES) {
                sum = plus(sum, evaluate(params, advance(rows, params.loops[INNER].strides[0], k))[0]);
            }
            lanes[padded(cell)] = sum;
        }
        __syncthreads();
        Number sum = 0;
        for (u32 lane = 0; thread < entries && lane < 1 << shift; lane++) sum = plus(sum, lanes[padded((thread << shift) + lane)]);
        total = plus(total, sum);
        __syncthreads();
    }
    if (thread < entries) store(params, advance(params.start, strides[0], first + thread), {finish(params, total)});
}
