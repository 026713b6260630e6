// The histogram of one tile of a radix sort's digits. There are as many bins as threads.

KERNEL(const Params params) {
    __shared__ u32 counts[BINS];

    Chunk tile = chunk_of(params, group_number(params));
    const Cursor& next = params.loops[INNER].strides[0];
    counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 8
    for (u32 at = tile.first + threadIdx.x; at < tile.end; at += GROUP) {
        atomicAdd(&counts[evaluate(params, advance(tile.at, next, at))[0] % BINS], 1);
    }
    __syncthreads();
    store(params, advance(tile.at, next, threadIdx.x), {counts[threadIdx.x]});
}
