// Sparse × dense for one column. A block takes consecutive pieces, whose entries are consecutive
// too. All threads stage the products with coalesced loads, then each sums its own piece in order.

// A gap every 32 products keeps rows of equal length off a single bank.
FUNCTION u32 padded(u32 at) { return at + at / 32; }

// The batch of `entry`, which belongs to a piece from `low` to `high`.
FUNCTION u32 batch_of(const Params& params, u32 entry, u32 low, u32 high) {
    while (low < high) {
        u32 middle = high - (high - low) / 2;
        if (start_of(params, middle) <= entry) low = middle; else high = middle - 1;
    }
    return target_of(params, low).row / u32(params.rows);
}

KERNEL(const Params params) {
    __shared__ Columns staged[STAGE + STAGE / 32];

    u32 number = u32(params.first_group) + blockIdx.x, rows = params.rows;
    u32 column = number % u32(params.tiles);
    u32 first = u32(params.first) + number / u32(params.tiles) * u32(params.per_group);
    u32 last = min(first + u32(params.per_group), u32(params.end)) - 1;
    u32 batch = target_of(params, first).row / rows;
    bool one_origin = params.batch_stride == 0 || batch == target_of(params, last).row / rows;

    u32 piece = first + threadIdx.x;
    u32 begin = piece <= last ? start_of(params, piece) : 0, end = piece <= last ? start_of(params, piece + 1) : 0;
    u32 next = begin;
    Columns sum = {}, block = {};

    u32 group_end = start_of(params, last + 1);
    for (u32 base = start_of(params, first); base < group_end; base += STAGE) {
        for (u32 at = threadIdx.x; at < min(STAGE, group_end - base); at += GROUP) {
            u32 own_batch = one_origin ? batch : batch_of(params, base + at, first, last);
            staged[padded(at)] = product(params, base + at, own_batch, column);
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
    if (piece <= last) store(params, target_of(params, piece), column, add(sum, block));
}
