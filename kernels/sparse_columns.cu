// Sparse × dense with one thread per piece and pack of columns. Many threads need each entry, so a block loads it once,
// coalesced, into shared memory. Each pass takes a slice of every piece, so that long pieces do not wait for each
// other.

// Three blocks per multiprocessor give each thread 80 registers. Without this bound, NVRTC 13 spills to fit six.
KERNEL_WITH_BOUNDS(GROUP, 3)(const Params params) {
    __shared__ u32 bounds[GROUP + 1], longest;
    __shared__ u32 columns[STAGE + STAGE / 32];
    __shared__ Number values[STAGE + STAGE / 32];

    u32 thread = threadIdx.x, first = first_piece(params), per_group = argument(params, PER_GROUP);
    u32 pieces = min(per_group, u32(argument(params, END)) - first);
    for (u32 at = thread; at <= pieces; at += GROUP) bounds[at] = start_of(params, first + at);
    if (thread == 0) longest = 0;
    __syncthreads();
    if (thread < pieces) atomicMax(&longest, bounds[thread + 1] - bounds[thread]);

    Share share = share_of(params);
    u32 own = share.piece - first, count = share.is_idle ? 0 : bounds[own + 1] - bounds[own];
    u32 shift = 31 - __clz(STAGE / per_group), slice = 1 << shift, next = 0;
    Terms sums = {}, block = {};
    for (u32 done = 0;; done += slice) {
        for (u32 at = thread; at < pieces << shift; at += GROUP) {
            u32 entry = bounds[at >> shift] + done + (at & (slice - 1));
            if (entry < bounds[(at >> shift) + 1]) {
                columns[padded(at)] = column_of(params, entry);
                values[padded(at)] = value_of(params, entry);
            }
        }
        __syncthreads();
        for (u32 end = min(count, done + slice); next < end;) {
            u32 stop = min(end, next - next % BLOCK + BLOCK);
#pragma unroll 4
            for (; next < stop; next++) {
                u32 at = padded((own << shift) + next - done);
                block = add(block, product(params, share.at, columns[at], values[at]));
            }
            if (next % BLOCK == 0) {
                sums = add(sums, block);
                block = {};
            }
        }
        if (done + slice >= longest) break;
        __syncthreads();
    }
    if (!share.is_idle) store_sums(params, share.at, share.slot, add(sums, block));
}
