// What the dense products share. The outer loops are the result's columns, its rows, then its batches.

// A rectangle of the result, such as a patch or a tile, with one chunk of its terms.
struct Square {
    Cursor at;
    u32 column, row, first, end;
};

FUNCTION Square square_of(const Params& params, u32 item, u32 width, u32 height) {
    const Loops& loops = params.loops[OUTER];
    u32 across = (u32(loops.sizes[0]) + width - 1) / width, down = (u32(loops.sizes[1]) + height - 1) / height;
    u32 rest = item / across / down, chunk = rest % u32(params.chunks), first = chunk * u32(params.chunk);
    Cursor at = advance(locate<OUTER, 2>(params, params.start, rest / u32(params.chunks)), params.step, chunk);
    return {at, item % across * width, item / across % down * height, first, min(first + u32(params.chunk), u32(params.terms))};
}

// Moves to a row or a column. Past the edge it clamps to the last one, and those sums are never stored.
template <int AXIS> FUNCTION Cursor along(const Params& params, const Cursor& at, u32 index) {
    return advance(at, params.loops[OUTER].strides[AXIS], min(index, u32(params.loops[OUTER].sizes[AXIS]) - 1));
}

FUNCTION Number left(const Params& params, const Cursor& at, u32 row, u32 k) {
    return factor0(params, load_in0(params, advance(along<1>(params, at, row), params.loops[INNER].strides[0], k))[0]);
}

FUNCTION Number right(const Params& params, const Cursor& at, u32 column, u32 k) {
    return factor1(params, load_in1(params, advance(along<0>(params, at, column), params.loops[INNER].strides[0], k))[0]);
}

// `sum + a * b`, where the product is rounded first unless it is exact or the user asked for a fused one.
FUNCTION Number add_term(Number sum, Number a, Number b) {
#if FUSED
    return TYPED(fma_, DTYPE)(a, b, sum);
#else
    return plus(sum, times(a, b));
#endif
}

// Stores one sum, unless it lies past the edge.
FUNCTION void store_sum(const Params& params, const Cursor& at, u32 row, u32 column, Number sum) {
    const Loops& loops = params.loops[OUTER];
    if (row >= u32(loops.sizes[1]) || column >= u32(loops.sizes[0])) return;
    store(params, advance(advance(at, loops.strides[1], row), loops.strides[0], column), {finish(params, sum)});
}
