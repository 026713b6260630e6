// Sums consecutive rows, such as the partial sums of a long row, with one thread per piece and column.

KERNEL(const Params params) {
    Share share = share_of(params);
    if (share.is_idle) return;
    Terms sums = {};
    u32 end = start_of(params, share.piece + 1);
    for (u32 first = start_of(params, share.piece); first < end; first += BLOCK) {
        Terms block = {};
        u32 stop = min(first + BLOCK, end);
#pragma unroll 4
        for (u32 row = first; row < stop; row++) block = add(block, evaluate(params, advance(share.at, params.step, row)));
        sums = add(sums, block);
    }
    store_sums(params, share.at, share.slot, sums);
}
