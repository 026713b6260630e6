// Shares a sparse product out by its entries, however unequal its rows are.
//
// Each entry weighs 1, and each piece WEIGHT more. The guides give every block of threads whole pieces of about the same
// weight. Each team of its threads then takes the BLOCK-term blocks of the order that start in an equal share of that weight.
// A piece may pass from one team to the next. The later teams then leave their blocks' sums in slots of shared memory,
// and the first team adds them in order.

// A block of threads' pieces. Their entries are numbered from `base`.
struct Pieces {
    u32 first, count, base, entries;
};

FUNCTION Pieces pieces_of(const Params& params) {
    const u32* guides = (const u32*)params.windows[GUIDES];
    u32 step = argument(params, PER_GROUP), guide = u32(argument(params, FIRST_GUIDE)) + group_number(params) / u32(argument(params, TILES)) * step;
    auto bound = [&](u32 guide) {
        return min(max(guides[min(guide, u32(argument(params, LAST_GUIDE)))], u32(argument(params, FIRST))), u32(argument(params, END)));
    };
    u32 first = bound(guide), end = bound(guide + step), base = start_of(params, first);
    return {first, end - first, base, start_of(params, end) - base};
}

FUNCTION void stage_bounds(const Params& params, const Pieces& pieces, u32* bounds) {
    for (u32 at = threadIdx.x; at <= pieces.count; at += GROUP) bounds[at] = start_of(params, pieces.first + at) - pieces.base;
}

// The last piece that weighs in at `weight` or less, where each piece counts `per_piece`.
FUNCTION u32 piece_at(const Pieces& pieces, const u32* bounds, u32 weight, u32 per_piece) {
    u32 low = 0, high = pieces.count - 1;
    while (low < high) {
        u32 middle = high - (high - low) / 2;
        if (bounds[middle] + per_piece * middle <= weight) low = middle; else high = middle - 1;
    }
    return low;
}

// Sums one team's share. All threads must call it, since it has a barrier. `begin` is called with each piece before
// `block_sum` is with its entries, `slot` gives this thread's place for a block, and `complete` takes a piece's sums.
template <typename Begin, typename BlockSum, typename Slot, typename Complete>
FUNCTION void sum_share(const Pieces& pieces, const u32* bounds, u32 shift, bool is_idle, Begin begin, BlockSum block_sum, Slot slot, Complete complete) {
    u32 weight = pieces.entries + WEIGHT * pieces.count, team = threadIdx.x >> shift;
    u32 from = (weight * team << shift) / GROUP, to = is_idle ? 0 : (weight * (team + 1) << shift) / GROUP;
    u32 piece = piece_at(pieces, bounds, from, WEIGHT), next = bounds[piece], end = bounds[piece + 1];
    bool owns = from == next + WEIGHT * piece;
    next += (from - next - WEIGHT * piece + BLOCK - 1) / BLOCK * BLOCK;
    Terms sums = {};
    // The piece that the share starts in may have no block left.
    if (!owns && next >= end) next = end, end = bounds[min(++piece + 1, pieces.count)], owns = true;
    bool is_open = false;
    while (next + WEIGHT * piece < to) {
        begin(piece);
        sums = {};
        do {
            Terms block = block_sum(next, min(next + BLOCK, end));
            if (owns) sums = add(sums, block); else slot(next / BLOCK) = block;
            next += BLOCK;
        } while (next < end && next + WEIGHT * piece < to);
        if (next < end) {
            is_open = owns;
            break;
        }
        if (owns) complete(piece, sums);
        next = end, end = bounds[min(++piece + 1, pieces.count)], owns = true;
    }
    __syncthreads();
    if (!is_open) return;
    for (; next < end; next += BLOCK) sums = add(sums, slot(next / BLOCK));
    complete(piece, sums);
}
