// Sparse × dense with teams of 2^shift threads, each of which takes a pack of columns. A whole team needs each entry, so a
// block loads its entries once, coalesced, into shared memory.

// Three blocks per multiprocessor give each thread 80 registers. Without this bound, NVRTC 13 spills to fit six.
KERNEL_WITH_BOUNDS(GROUP, 3)(const Params params) {
    __shared__ u32 bounds[MOST_PIECES + 1], columns[MOST_ENTRIES + MOST_ENTRIES / 32];
    __shared__ Number values[MOST_ENTRIES + MOST_ENTRIES / 32];
    __shared__ alignas(16) Terms slots[SLOTS / WIDTH];

    Pieces pieces = pieces_of(params);
    if (pieces.count == 0) return;
    stage_bounds(params, pieces, bounds);
#pragma unroll 2
    for (u32 at = threadIdx.x; at < pieces.entries; at += GROUP) {
        columns[padded(at)] = column_of(params, pieces.base + at), values[padded(at)] = value_of(params, pieces.base + at);
    }
    __syncthreads();

    u32 shift = shift_of(params), lane = threadIdx.x & ((1 << shift) - 1);
    u32 column = ((group_number(params) % u32(argument(params, TILES)) << shift) + lane) * WIDTH, slot;
    Cursor origin = locate<INNER>(params, params.start, column), at;
    auto begin = [&](u32 piece) {
        Target target = target_of(params, pieces.first + piece);
        slot = target.slot, at = locate<OUTER>(params, origin, target.row);
    };
    auto block_sum = [&](u32 first, u32 end) {
        Terms sums = {};
#pragma unroll 4
        for (u32 next = first; next < end; next++) sums = add(sums, product(params, at, columns[padded(next)], values[padded(next)]));
        return sums;
    };
    sum_share(pieces, bounds, shift, column >= u32(params.terms), begin, block_sum,
              [&](u32 block) -> Terms& { return slots[(block << shift) + lane]; },
              [&](u32, Terms sums) { store_sums(params, at, slot, sums); });
}
