// An elementwise op with transposed sources. A block loads a tile of each such source into shared memory along that
// source's fastest loop (the second). It then computes and stores along the destination's fastest loop (the first). The
// EXTRA place of the cursor holds an element's index in the tile.

KERNEL(const Params params) {
    const Loops& loops = params.loops[OUTER];
    u32 width = loops.sizes[0], height = loops.sizes[1];
    u32 tiles_x = (width + TILE - 1) / TILE, tiles_y = (height + TILE - 1) / TILE;
    u32 number = u32(params.first_group) + blockIdx.x;
    u32 left = number % tiles_x * TILE, top = number / tiles_x % tiles_y * TILE;
    auto moved = [&](const Cursor& at, u32 x, u32 y) { return advance(advance(at, loops.strides[0], x), loops.strides[1], y); };
    Cursor corner = moved(locate<OUTER, 2>(params, params.start, number / tiles_x / tiles_y), left, top);
    corner.places[EXTRA] = 0;
    u32 across = threadIdx.x % TILE;

#pragma unroll
    for (u32 pass = 0; pass < TILE; pass += GROUP / TILE) {
        u32 down = pass + threadIdx.x / TILE;
        if (left + down < width && top + across < height) stage(params, moved(corner, down, across));
    }
    __syncthreads();
    // All loads are issued before the first store, so that their latencies overlap.
    Results results[TILE * TILE / GROUP];
#pragma unroll
    for (u32 pass = 0; pass < TILE * TILE / GROUP; pass++) {
        u32 down = (pass * GROUP + threadIdx.x) / TILE;
        if (left + across < width && top + down < height) results[pass] = evaluate(params, moved(corner, across, down));
    }
#pragma unroll
    for (u32 pass = 0; pass < TILE * TILE / GROUP; pass++) {
        u32 down = (pass * GROUP + threadIdx.x) / TILE;
        if (left + across < width && top + down < height) store(params, moved(corner, across, down), results[pass]);
    }
}
