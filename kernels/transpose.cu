// A block computes a tile along the sources' fast loop, the second, and writes it along the
// destination's, the first.

KERNEL(const Params params) {
    // The extra column spreads a column of the tile over all banks.
    __shared__ Result tile[TILE][TILE + 1];

    const Loops& loops = params.loops[OUTER];
    u32 width = loops.sizes[0], height = loops.sizes[1];
    u32 tiles_x = (width + TILE - 1) / TILE, tiles_y = (height + TILE - 1) / TILE;
    u32 number = u32(params.first_group) + blockIdx.x;
    u32 left = number % tiles_x * TILE, top = number / tiles_x % tiles_y * TILE;
    Cursor batch = locate<OUTER, 2>(params, params.start, number / tiles_x / tiles_y);
    auto element = [&](u32 x, u32 y) { return advance(advance(batch, loops.strides[0], x), loops.strides[1], y); };
    u32 across = threadIdx.x % TILE;

#pragma unroll
    for (u32 pass = 0; pass < TILE; pass += GROUP / TILE) {
        u32 down = pass + threadIdx.x / TILE, x = left + down, y = top + across;
        if (x < width && y < height) tile[down][across] = evaluate(params, element(x, y))[0];
    }
    __syncthreads();
#pragma unroll
    for (u32 pass = 0; pass < TILE; pass += GROUP / TILE) {
        u32 down = pass + threadIdx.x / TILE, x = left + across, y = top + down;
        if (x < width && y < height) store(params, element(x, y), {tile[across][down]});
    }
}
