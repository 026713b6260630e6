// What the sparse kernels share: a piece's terms, and where its sum goes. The outer loops are the rows and then the
// batches, and the inner ones the columns. `step` goes from one row of the source to the next.

// The windows after the result's and the source's.
enum { PARTIALS = LISTS, STARTS, TARGETS, ENTRY_COLUMNS, ENTRY_VALUES, GUIDES };

struct alignas(8) Target {
    u32 row, slot;
};

// The index of a piece's first term, relative to the window's first term.
FUNCTION u32 start_of(const Params& params, u32 piece) {
    const u32* starts = (const u32*)params.windows[STARTS];
    return starts[piece - u32(argument(params, PIECE_BASE))] - u32(argument(params, TERM_BASE));
}

FUNCTION Target target_of(const Params& params, u32 piece) {
    const Target* targets = (const Target*)params.windows[TARGETS];
    return params.flags & SPLIT ? targets[piece - u32(argument(params, PIECE_BASE))] : Target{piece, FINAL};
}

FUNCTION Cursor place_of(const Params& params, u32 row, u32 column) {
    return locate<OUTER>(params, locate<INNER>(params, params.start, column), row);
}

FUNCTION void store_sums(const Params& params, const Cursor& at, u32 slot, Terms sums) {
    Number* partials = (Number*)params.windows[PARTIALS] + slot * argument(params, COLUMNS);
    Results results;
#pragma unroll
    for (u32 lane = 0; lane < WIDTH; lane++) {
        results.items[lane] = finish(params, sums[lane]);
        if (slot != FINAL) partials[position<EXTRA>(params, at, lane)] = sums[lane];
    }
    if (slot == FINAL) store(params, at, results);
}

FUNCTION Terms add(Terms a, Terms b) {
#pragma unroll
    for (u32 lane = 0; lane < WIDTH; lane++) a.items[lane] = folded(a[lane], b[lane]);
    return a;
}

FUNCTION Terms no_terms() {
    Terms sums;
#pragma unroll
    for (Number& sum : sums.items) sum = IDENTITY;
    return sums;
}
