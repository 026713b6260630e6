// What the dense products share. The outer loops are the result's columns, its rows, then its batches.

// A square of the result (a patch or a tile), with one chunk of its terms.
struct Square {
    Cursor at;
    u32 column, row, first, end;
};

FUNCTION Square square_of(const Params& params, u32 item, u32 side) {
    const Loops& loops = params.loops[OUTER];
    u32 across = (u32(loops.sizes[0]) + side - 1) / side, down = (u32(loops.sizes[1]) + side - 1) / side;
    u32 rest = item / across / down, chunk = rest % u32(params.chunks), first = chunk * u32(params.chunk);
    Cursor at = advance(locate<OUTER, 2>(params, params.start, rest / u32(params.chunks)), params.step, chunk);
    return {at, item % across * side, item / across % down * side, first, min(first + u32(params.chunk), u32(params.terms))};
}

// Moves to a row or a column. Past the edge it clamps to the last one, and those sums are never stored.
template <int AXIS> FUNCTION Cursor along(const Params& params, const Cursor& at, u32 index) {
    return advance(at, params.loops[OUTER].strides[AXIS], min(index, u32(params.loops[OUTER].sizes[AXIS]) - 1));
}

FUNCTION Number left(const Params& params, const Cursor& at, u32 row, u32 k) {
    return term(params, load_in0(params, advance(along<1>(params, at, row), params.loops[INNER].strides[0], k))[0]);
}

FUNCTION Number right(const Params& params, const Cursor& at, u32 column, u32 k) {
    return term(params, load_in1(params, advance(along<0>(params, at, column), params.loops[INNER].strides[0], k))[0]);
}

// `sum + a * b`, where the product is rounded first unless the user asked for a fused one.
FUNCTION Number add_term(Number sum, Number a, Number b) {
#if FUSED
    return TYPED(fma_, DTYPE)(a, b, sum);
#else
    return plus(sum, times(a, b));
#endif
}

// The PATCH × PATCH sums of one thread. Every loop over them is unrolled, so that they stay in registers.
struct Patch {
    Number sums[PATCH][PATCH] = {};

    template <typename Step> FUNCTION void update(Step step) {
#pragma unroll
        for (u32 at = 0; at < PATCH * PATCH; at++) {
            sums[at / PATCH][at % PATCH] = step(sums[at / PATCH][at % PATCH], at / PATCH, at % PATCH);
        }
    }

    FUNCTION void add_block(const Patch& block) {
        update([&](Number sum, u32 down, u32 across) { return plus(sum, block.sums[down][across]); });
    }

    template <typename Left, typename Right> FUNCTION void add_products(Left left, Right right) {
        Number a[PATCH], b[PATCH];
#pragma unroll
        for (u32 at = 0; at < PATCH; at++) a[at] = left(at), b[at] = right(at);
        update([&](Number sum, u32 down, u32 across) { return add_term(sum, a[down], b[across]); });
    }

    // Stores the patch, whose columns lie `gap` apart in the result.
    FUNCTION void write(const Params& params, const Cursor& at, u32 top, u32 first_column, u32 gap) const {
        const Loops& loops = params.loops[OUTER];
#pragma unroll
        for (u32 which = 0; which < PATCH * PATCH; which++) {
            u32 row = top + which / PATCH, column = first_column + which % PATCH * gap;
            if (row >= u32(loops.sizes[1]) || column >= u32(loops.sizes[0])) continue;
            Cursor place = advance(advance(at, loops.strides[1], row), loops.strides[0], column);
            store(params, place, {finish(params, sums[which / PATCH][which % PATCH])});
        }
    }
};
