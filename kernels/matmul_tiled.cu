// A dense product with one block per tile. It stages DEPTH terms of both factors at a time, and loads the next ones while
// it multiplies these, into a second pair of buffers.

// The padding spreads a factor that is loaded along its terms over all banks.
enum : u32 { SIDE = TILE / PATCH, LOADS = TILE / 32, PITCH = TILE + 4 };

using Staged = Number[DEPTH][PITCH];

// A thread reads its rows and its columns from shared memory in fours. This is the place of one of them.
FUNCTION u32 place_of(u32 thread, u32 at) { return thread * 4 + at % 4 + at / 4 * 64; }

// The row or column at a place. Those of one thread lie 8 apart, so that neighbouring threads store neighbours.
FUNCTION u32 index_at(u32 place) { return place / 32 * 32 + place % 32 / 4 + place % 4 * 8; }

// Moves one factor to shared memory. Each thread takes one term of LOADS rows or columns, chosen so that its warp's loads
// coalesce.
template <int AXIS, typename Source> struct Loader {
    u32 k, place;
    // The elements to fetch next, and how many bytes they move each time.
    using Stored = typename Source::Stored;
    const char* next[LOADS];
    i64 step;
    Number loaded[LOADS];

    FUNCTION Loader(const Params& params, const Square& square, u32 first, bool along_terms) {
        k = along_terms ? threadIdx.x % DEPTH : threadIdx.x / 32;
        place = along_terms ? threadIdx.x / DEPTH : threadIdx.x % 32;
        const Cursor& per_term = params.loops[INNER].strides[0];
        step = per_term.places[2 - AXIS] * i64(DEPTH * sizeof(Stored));
        Cursor start = advance(square.at, per_term, square.first + k);
#pragma unroll
        for (u32 at = 0; at < LOADS; at++) {
            next[at] = (const char*)Source::address(params, along<AXIS>(params, start, first + index_at(place) + 32 * at));
        }
    }

    // Past the last term both factors are 0, and adding +0 changes no sum.
    FUNCTION void fetch(u32 base, u32 end) {
#pragma unroll
        for (u32 at = 0; at < LOADS; at++) loaded[at] = base + k < end ? *(const Stored*)next[at] : 0;
    }

    FUNCTION void stash(const Params& params, Staged& staged) {
#pragma unroll
        for (u32 at = 0; at < LOADS; at++) staged[k][place + 32 * at] = (AXIS == 1 ? factor0 : factor1)(params, loaded[at]), next[at] += step;
    }
};

KERNEL_WITH_BOUNDS(GROUP, 1)(const Params params) {
    __shared__ alignas(16) Staged lefts[2], rights[2];

    Square square = square_of(params, group_number(params), TILE, TILE);
    Loader<1, In0> left(params, square, square.row, params.flags & LEFT_ALONG_TERMS);
    Loader<0, In1> right(params, square, square.column, params.flags & RIGHT_ALONG_TERMS);
    left.fetch(square.first, square.end), right.fetch(square.first, square.end);
    left.stash(params, lefts[0]), right.stash(params, rights[0]);
    __syncthreads();

    u32 top = threadIdx.x / SIDE, side = threadIdx.x % SIDE, turn = 0;
    Patch sums;
    for (u32 first = square.first; first < square.end; first += BLOCK) {
        Patch block;
#pragma unroll 1
        for (u32 base = first; base < min(first + BLOCK, square.end); base += DEPTH) {
            left.fetch(base + DEPTH, square.end), right.fetch(base + DEPTH, square.end);
#pragma unroll
            for (u32 k = 0; k < DEPTH; k++) {
                block.add_products([&](u32 down) { return lefts[turn][k][place_of(top, down)]; },
                                   [&](u32 across) { return rights[turn][k][place_of(side, across)]; });
            }
            turn ^= 1;
            left.stash(params, lefts[turn]), right.stash(params, rights[turn]);
            __syncthreads();
        }
        sums.add_block(block);
    }
    sums.each([&](Number sum, u32 down, u32 across) {
        store_sum(params, square.at, square.row + index_at(place_of(top, down)), square.column + index_at(place_of(side, across)), sum);
    });
}
