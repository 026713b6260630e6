// A prefix sum. Each thread scans one block of terms, and adds the block's carry to each result.

KERNEL(const Params params) {
    u32 item = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (item >= u32(params.items)) return;
    Chunk chunk = chunk_of(params, item);
    const Number* carries = (const Number*)params.windows[WINDOWS - 1];
    Number carry = params.flags & CARRIED ? carries[chunk.at.places[EXTRA]] : IDENTITY, running = IDENTITY;
    for (u32 number = chunk.first; number < chunk.end; number++) {
        Cursor at = advance(chunk.at, params.loops[INNER].strides[0], number);
        Number before = running;
        running = folded(running, evaluate(params, at)[0]);
        store(params, at, {finish(params, folded(carry, params.flags & EXCLUSIVE ? before : running))});
    }
}
