// Sparse × dense for few columns, of which a block takes one. All threads stage the products with coalesced loads, then each
// sums its share of them, and then all store the results.

KERNEL(const Params params) {
    __shared__ u32 bounds[MOST_PIECES + 1];
    __shared__ Terms products[MOST_ENTRIES + MOST_ENTRIES / 32], slots[MOST_ENTRIES / BLOCK + 1], results[MOST_PIECES];

    Pieces pieces = pieces_of(params);
    if (pieces.count == 0) return;
    stage_bounds(params, pieces, bounds);
    auto row_of = [&](u32 piece) { return target_of(params, pieces.first + piece).row; };
    u32 column = group_number(params) % u32(argument(params, TILES)), rows = params.loops[OUTER].sizes[0];
    auto stage = [&](u32 at, const Cursor& origin) {
        products[padded(at)] = product(params, origin, column_of(params, pieces.base + at), value_of(params, pieces.base + at));
    };
    if (params.flags & SHARED || row_of(0) / rows == row_of(pieces.count - 1) / rows) {
        Cursor origin = place_of(params, row_of(0), column);
#pragma unroll 4
        for (u32 at = threadIdx.x; at < pieces.entries; at += GROUP) stage(at, origin);
    } else {
        // The entries belong to several batches, each with its own dense operand.
        __syncthreads();
        for (u32 at = threadIdx.x; at < pieces.entries; at += GROUP) stage(at, place_of(params, row_of(piece_at(pieces, bounds, at, 0)), column));
    }
    __syncthreads();

    auto block_sum = [&](u32 first, u32 end) {
        Terms sum = {};
#pragma unroll 4
        for (u32 next = first; next < end; next++) sum = add(sum, products[padded(next)]);
        return sum;
    };
    sum_share(pieces, bounds, 0, false, [](u32) {}, block_sum, [&](u32 block) -> Terms& { return slots[block]; },
              [&](u32 piece, Terms sum) { results[piece] = sum; });
    __syncthreads();
    for (u32 piece = threadIdx.x; piece < pieces.count; piece += GROUP) {
        Target target = target_of(params, pieces.first + piece);
        store_sums(params, place_of(params, target.row, column), target.slot, results[piece]);
    }
}
