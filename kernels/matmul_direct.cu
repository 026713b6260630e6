// A dense product with one thread per patch, for small matrices.

KERNEL(const Params params) {
    u32 item = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (item >= u32(params.items)) return;
    Square square = square_of(params, item, PATCH, PATCH);
    Patch sums;
    for (u32 first = square.first; first < square.end; first += BLOCK) {
        Patch block;
        for (u32 k = first; k < min(first + BLOCK, square.end); k++) {
            block.add_products([&](u32 down) { return left(params, square.at, square.row + down, k); },
                               [&](u32 across) { return right(params, square.at, square.column + across, k); });
        }
        sums.add_block(block);
    }
    sums.each([&](Number sum, u32 down, u32 across) { store_sum(params, square.at, square.row + down, square.column + across, sum); });
}
