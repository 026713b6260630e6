// A block reads a tile along the source's fast loop and writes it along the destination's.

struct Params {
    Unit* dst;
    const Unit* src;
    i64 first_group;
    i64 groups, rank, dst_start, src_start;
    // The destination's fast loop, the source's fast loop, then the others.
    Step steps[8];
};

KERNEL(const Params params) {
    // The extra column spreads a column of the tile over all banks.
    __shared__ Unit tile[TILE][TILE + 1];

    const Step &written = params.steps[0], &read = params.steps[1];
    u32 width = written.size, height = read.size;
    u32 tiles_x = (width + TILE - 1) / TILE, tiles_y = (height + TILE - 1) / TILE;
    u32 number = u32(params.first_group) + blockIdx.x;
    u32 left = number % tiles_x * TILE, top = number / tiles_x % tiles_y * TILE;
    Position at = locate<2>(params, number / tiles_x / tiles_y);
    u32 across = threadIdx.x % TILE;

#pragma unroll
    for (u32 pass = 0; pass < TILE; pass += GROUP / TILE) {
        u32 down = pass + threadIdx.x / TILE, x = left + down, y = top + across;
        if (x < width && y < height) tile[down][across] = params.src[at.src + x * written.src + y * read.src];
    }
    __syncthreads();
#pragma unroll
    for (u32 pass = 0; pass < TILE; pass += GROUP / TILE) {
        u32 down = pass + threadIdx.x / TILE, x = left + across, y = top + down;
        if (x < width && y < height) params.dst[at.dst + x * written.dst + y * read.dst] = tile[across][down];
    }
}
