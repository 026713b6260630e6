// A gather or a scatter, with one thread per index. The inner loop is the part of the table that this launch sees,
// and `evaluate` gives the index counted from that part's start.

KERNEL(const Params params) {
    u32 item = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (item >= u32(params.items)) return;
    Cursor at = locate<OUTER>(params, params.start, item);
    u64 index = evaluate(params, at)[0];
    if (index >= u64(params.terms)) return;
    Cursor moved = advance(at, params.loops[INNER].strides[0], index);
    store(params, moved, load_in2(params, moved));
}
