// The sum of `value` over the threads before this one, through the shared memory in `scratch`, in runs of 16 threads.

FUNCTION u32 sum_before(u32 value, u32* scratch) {
    u32 thread = threadIdx.x, sum = 0;
    scratch[thread] = value;
    __syncthreads();
    for (u32 at = thread / 16 * 16; at < thread; at++) sum += scratch[at];
    if (thread % 16 == 15) scratch[GROUP + thread / 16] = sum + value;
    __syncthreads();
    for (u32 run = 0; run < thread / 16; run++) sum += scratch[GROUP + run];
    __syncthreads();
    return sum;
}
