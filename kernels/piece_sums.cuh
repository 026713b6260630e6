// The body of the sparse kernels in which each thread sums its own piece alone, for one pack of WIDTH columns. Neighbouring
// threads take neighbouring packs, so their loads and stores coalesce.

template <typename TermsOf> FUNCTION void sum_own_piece(const Params& params, TermsOf terms_of) {
    u32 per_group = argument(params, PER_GROUP), tiles = argument(params, TILES), threads = GROUP / per_group;
    u32 piece = u32(argument(params, FIRST)) + group_number(params) / tiles * per_group + threadIdx.x / threads;
    u32 column = (group_number(params) % tiles * threads + threadIdx.x % threads) * WIDTH;
    if (threadIdx.x / threads >= per_group || piece >= u32(argument(params, END)) || column >= u32(params.terms)) return;
    Target target = target_of(params, piece);
    Cursor at = place_of(params, target.row, column);
    Terms sums = no_terms();
    u32 end = start_of(params, piece + 1);
    for (u32 first = start_of(params, piece); first < end; first += BLOCK) {
        Terms block = no_terms();
        u32 stop = min(first + BLOCK, end);
#pragma unroll 4
        for (u32 next = first; next < stop; next++) block = add(block, terms_of(at, next));
        sums = add(sums, block);
    }
    store_sums(params, at, target.slot, sums);
}
