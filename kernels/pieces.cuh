// What the sparse kernels share: which piece and pack of columns a thread takes, and where its sum goes.

using Columns = Pack<Number, WIDTH>;

enum : u32 { FINAL = 0xffffffffu };

struct alignas(8) Target {
    u32 row, slot;
};

struct Place {
    u32 piece;
    i64 pack;
    bool exists;
};

// Neighbouring threads take neighbouring packs of one piece, so their loads and stores coalesce.
template <typename Params> FUNCTION Place place_of(const Params& params) {
    u32 number = u32(params.first_group) + blockIdx.x, per_group = params.per_group, tiles = params.tiles;
    u32 lanes = GROUP / per_group;
    u32 piece = number / tiles * per_group + threadIdx.x / lanes;
    i64 pack = i64(number % tiles) * lanes + threadIdx.x % lanes;
    return {piece, pack, threadIdx.x / lanes < per_group && piece < u32(params.pieces) && pack < params.packs};
}

template <typename Params> FUNCTION void store(const Params& params, Target target, i64 pack, Columns sums) {
#pragma unroll
    for (Number& sum : sums.items) sum = canonical(sum);
    if (target.slot == FINAL) {
        params.out[target.row * params.packs + pack] = sums;
    } else {
        params.partials[target.slot * params.packs + pack] = sums;
    }
}

FUNCTION Columns add(Columns a, Columns b) {
#pragma unroll
    for (u32 at = 0; at < WIDTH; at++) a.items[at] = plus(a.items[at], b.items[at]);
    return a;
}

// The sum of one piece's terms in the written order.
template <typename Term> FUNCTION Columns sum_piece(const u32* starts, u32 piece, Term term) {
    Columns sum = {};
    u32 end = starts[piece + 1];
    for (u32 first = starts[piece]; first < end; first += BLOCK) {
        Columns block = {};
        u32 stop = min(first + BLOCK, end);
#pragma unroll 4
        for (u32 at = first; at < stop; at++) block = add(block, term(at));
        sum = add(sum, block);
    }
    return sum;
}
