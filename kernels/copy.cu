// Any strided copy. A thread finds its place once, then moves up to RUN units of the innermost loop.

struct Params {
    Unit* dst;
    const Unit* src;
    i64 first_group;
    i64 threads, rank, dst_start, src_start;
    // The innermost loop's size, and the step between one thread's units.
    Step run;
    Step steps[8];
};

KERNEL(const Params params) {
    u32 thread = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (thread >= u32(params.threads)) return;
    Position at = locate<0>(params, thread);
    auto exists = [&](u32 moved) { return at.inner + moved * u32(params.run.inner) < u32(params.run.size); };

    // All loads are issued before the first store, so that they wait for memory together.
    Unit units[RUN];
#pragma unroll
    for (u32 moved = 0; moved < RUN; moved++) {
        if (exists(moved)) units[moved] = params.src[at.src + moved * params.run.src];
    }
#pragma unroll
    for (u32 moved = 0; moved < RUN; moved++) {
        if (exists(moved)) params.dst[at.dst + moved * params.run.dst] = units[moved];
    }
}
