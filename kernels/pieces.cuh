// What the sparse kernels share: which piece and pack of columns a thread takes, and where its sum goes.

using Columns = Pack<Number, WIDTH>;

enum : u32 { FINAL = 0xffffffffu };

struct alignas(8) Target {
    u32 row, slot;
};

struct Params {
    Columns *out, *partials;
    const u32* starts;
    const Target* targets;
#if MERGES
    const Columns* terms;
#else
    const u32* columns;
    const Number* values;
    const Columns* dense;
#endif
    i64 first_group;
    // The pieces of this launch.
    i64 first, end;
    // Pieces in one block, and blocks across the packs of one piece.
    i64 per_group, tiles;
    // Packs of columns in a row of the result.
    i64 packs;
    // Whether any row has several pieces. If not, `targets` is absent.
    i64 split;
    // Rows in one batch.
    i64 rows;
    // What the windows start with: a piece, a term, and a pack of the result and of the partial sums.
    i64 piece_base, term_base, out_base, partial_base;
    // The layout of the dense operand, or of the partial sums to merge, in packs.
    i64 start, batch_stride, row_stride, pack_stride;
};

// A piece's first term, counted from the window's.
FUNCTION u32 start_of(const Params& params, u32 piece) {
    return params.starts[piece - u32(params.piece_base)] - u32(params.term_base);
}

FUNCTION Target target_of(const Params& params, u32 piece) {
    return params.split ? params.targets[piece - u32(params.piece_base)] : Target{piece, FINAL};
}

struct Place {
    u32 piece;
    i64 pack;
    bool exists;
};

// Neighbouring threads take neighbouring packs of one piece, so their loads and stores coalesce.
FUNCTION Place place_of(const Params& params) {
    u32 number = u32(params.first_group) + blockIdx.x, per_group = params.per_group, tiles = params.tiles;
    u32 lanes = GROUP / per_group;
    u32 piece = u32(params.first) + number / tiles * per_group + threadIdx.x / lanes;
    i64 pack = i64(number % tiles) * lanes + threadIdx.x % lanes;
    return {piece, pack, threadIdx.x / lanes < per_group && piece < u32(params.end) && pack < params.packs};
}

FUNCTION void store(const Params& params, Target target, i64 pack, Columns sums) {
#pragma unroll
    for (Number& sum : sums.items) sum = canonical(sum);
    if (target.slot == FINAL) {
        params.out[target.row * params.packs + pack - params.out_base] = sums;
    } else {
        params.partials[target.slot * params.packs + pack - params.partial_base] = sums;
    }
}

FUNCTION Columns add(Columns a, Columns b) {
#pragma unroll
    for (u32 at = 0; at < WIDTH; at++) a.items[at] = plus(a.items[at], b.items[at]);
    return a;
}

// The sum of one piece's terms in the written order.
template <typename Term> FUNCTION Columns sum_piece(const Params& params, u32 piece, Term term) {
    Columns sum = {};
    u32 end = start_of(params, piece + 1);
    for (u32 first = start_of(params, piece); first < end; first += BLOCK) {
        Columns block = {};
        u32 stop = min(first + BLOCK, end);
#pragma unroll 4
        for (u32 at = first; at < stop; at++) block = add(block, term(at));
        sum = add(sum, block);
    }
    return sum;
}
