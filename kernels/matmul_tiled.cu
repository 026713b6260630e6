// A dense product with one block per tile, which stages DEPTH terms of both operands at a time.
// A thread's columns lie SIDE apart, so that neighbouring threads read and write neighbours.

enum : u32 { SIDE = TILE / PATCH };

// Fills a tile in shared memory with coalesced loads. Past the last term both factors are 0, and adding +0 changes no
// sum.
template <typename Load> FUNCTION void stage(Number (&tile)[DEPTH][TILE + 1], bool along_terms, u32 terms, Load load) {
#pragma unroll
    for (u32 pass = 0; pass < TILE * DEPTH; pass += GROUP) {
        u32 at = pass + threadIdx.x;
        u32 k = along_terms ? at % DEPTH : at / TILE, index = along_terms ? at / DEPTH : at % TILE;
        tile[k][index] = k < terms ? load(index, k) : 0;
    }
}

KERNEL(const Params params) {
    __shared__ Number lefts[DEPTH][TILE + 1], rights[DEPTH][TILE + 1];

    Square square = square_of(params, u32(params.first_group) + blockIdx.x, TILE);
    u32 top = threadIdx.x / SIDE * PATCH, column = threadIdx.x % SIDE;
    Patch sums;
    for (u32 first = square.first; first < square.end; first += BLOCK) {
        Patch block;
#pragma unroll 1
        for (u32 base = first; base < min(first + BLOCK, square.end); base += DEPTH) {
            stage(lefts, params.flags & LEFT_ALONG_TERMS, square.end - base,
                  [&](u32 down, u32 k) { return left(params, square.at, square.row + down, base + k); });
            stage(rights, params.flags & RIGHT_ALONG_TERMS, square.end - base,
                  [&](u32 across, u32 k) { return right(params, square.at, square.column + across, base + k); });
            __syncthreads();
#pragma unroll 4
            for (u32 k = 0; k < DEPTH; k++) {
                block.add_products([&](u32 down) { return lefts[k][top + down]; },
                                   [&](u32 across) { return rights[k][column + across * SIDE]; });
            }
            __syncthreads();
        }
        sums.add_block(block);
    }
    sums.write(params, square.at, square.row + top, square.column + column, SIDE);
}
