// A dense product with few rows, such as a vector times a matrix, or `dot`. It has too few results to fill a GPU, so the
// terms are shared out too: a thread sums one block of the order, for one column and PATCH rows.
//
// A block of threads takes 2^shift columns, and so several blocks of terms at once. Both factors go through shared
// memory, DEPTH terms of each block at a time, so that the loads coalesce in any layout.

// Left to choose its own number of registers, ptxas spills a few.
KERNEL_WITH_BOUNDS(GROUP, 2)(const Params params) {
    // The right factor by term and thread. At the end of a round it holds the threads' sums, by row.
    __shared__ Number wide[DEPTH][GROUP + 4];
    // The left factor by block, term and row.
    __shared__ alignas(16) Number narrow[NARROW];

    u32 thread = threadIdx.x, shift = shift_of(params), columns = 1 << shift, blocks = GROUP >> shift;
    Square square = square_of(params, group_number(params), columns, PATCH);
    bool is_left_along = params.flags & LEFT_ALONG_TERMS, is_right_along = params.flags & RIGHT_ALONG_TERMS;
    Number totals[PATCH] = {};
    for (u32 first = square.first; first < square.end; first += blocks * BLOCK) {
        Number sums[PATCH] = {};
#pragma unroll 1
        for (u32 base = first; base < min(first + BLOCK, square.end); base += DEPTH) {
            // Past the last term both factors are 0, and adding +0 changes no sum.
#pragma unroll
            for (u32 turn = 0; turn < DEPTH; turn++) {
                u32 owner = is_right_along ? thread / DEPTH + turn * (GROUP / DEPTH) : thread, k = is_right_along ? thread % DEPTH : turn;
                u32 column = square.column + (owner & (columns - 1)), own_term = base + (owner >> shift) * BLOCK + k;
                bool is_inside = own_term < square.end && column < u32(params.loops[OUTER].sizes[0]);
                wide[k][owner] = is_inside ? right(params, square.at, column, own_term) : 0;
            }
            for (u32 at = thread; at < blocks * DEPTH * PATCH; at += GROUP) {
                u32 block = at / (DEPTH * PATCH), k = is_left_along ? at % DEPTH : at / PATCH % DEPTH;
                u32 row = is_left_along ? at / DEPTH % PATCH : at % PATCH, own_term = base + block * BLOCK + k;
                narrow[(block * DEPTH + k) * PATCH + row] = own_term < square.end ? left(params, square.at, square.row + row, own_term) : 0;
            }
            __syncthreads();
#pragma unroll
            for (u32 at = 0; at < DEPTH * PATCH; at++) {
                sums[at % PATCH] = add_term(sums[at % PATCH], narrow[(thread >> shift) * (DEPTH * PATCH) + at], wide[at / PATCH][thread]);
            }
            __syncthreads();
        }
#pragma unroll
        for (u32 row = 0; row < PATCH; row++) wide[row][thread] = sums[row];
        __syncthreads();
        for (u32 owner = thread; thread < columns && owner < GROUP; owner += columns) {
#pragma unroll
            for (u32 row = 0; row < PATCH; row++) totals[row] = plus(totals[row], wide[row][owner]);
        }
        __syncthreads();
    }
    if (thread >= columns) return;
#pragma unroll
    for (u32 row = 0; row < PATCH; row++) store_sum(params, square.at, square.row + row, square.column + thread, totals[row]);
}
