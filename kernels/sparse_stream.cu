// Sparse × dense for few columns. A block takes one column of consecutive pieces, whose entries are consecutive
// too. All threads stage the products with coalesced loads, then each sums its own piece in order.

// The row of `entry`, which belongs to a piece from `low` to `high`.
FUNCTION u32 row_of(const Params& params, u32 entry, u32 low, u32 high) {
    while (low < high) {
        u32 middle = high - (high - low) / 2;
        if (start_of(params, middle) <= entry) low = middle; else high = middle - 1;
    }
    return target_of(params, low).row;
}

KERNEL(const Params params) {
    __shared__ Terms staged[STAGE + STAGE / 32];

    u32 number = u32(params.first_group) + blockIdx.x, rows = params.loops[OUTER].sizes[0];
    u32 per_group = argument(params, PER_GROUP), tiles = argument(params, TILES), column = number % tiles;
    u32 first = first_piece(params);
    u32 last = min(first + per_group, u32(argument(params, END))) - 1;
    u32 first_row = target_of(params, first).row;
    bool one_origin = params.flags & SHARED || first_row / rows == target_of(params, last).row / rows;
    Cursor origin = place_of(params, first_row, column);

    u32 piece = first + threadIdx.x;
    u32 begin = piece <= last ? start_of(params, piece) : 0, end = piece <= last ? start_of(params, piece + 1) : 0;
    u32 next = begin;
    Terms sum = {}, block = {};

    u32 group_end = start_of(params, last + 1);
    for (u32 base = start_of(params, first); base < group_end; base += STAGE) {
        for (u32 at = threadIdx.x; at < min(STAGE, group_end - base); at += GROUP) {
            Cursor own = one_origin ? origin : place_of(params, row_of(params, base + at, first, last), column);
            staged[padded(at)] = product(params, own, column_of(params, base + at), value_of(params, base + at));
        }
        __syncthreads();
        while (next < min(end, base + STAGE)) {
            block = add(block, staged[padded(next - base)]);
            if ((++next - begin) % BLOCK == 0) {
                sum = add(sum, block);
                block = {};
            }
        }
        __syncthreads();
    }
    if (piece > last) return;
    Target target = target_of(params, piece);
    store_sums(params, place_of(params, target.row, column), target.slot, add(sum, block));
}
