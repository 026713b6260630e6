// The sum of `value` over the threads before this one, by shuffles. `scratch` is shared memory.

FUNCTION u32 sum_before(u32 value, u32* scratch) {
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, sum = value;
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
        u32 other = __shfl_up_sync(~0u, sum, distance);
        if (lane >= distance) sum += other;
    }
    if (lane == 31) scratch[warp] = sum;
    __syncthreads();
    for (u32 earlier = 0; earlier < warp; earlier++) sum += scratch[earlier];
    __syncthreads();
    return sum - value;
}
