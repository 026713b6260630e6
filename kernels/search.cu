// Lower bounds in a sorted list. Each thread counts the elements below its own number, by binary search. A long list is
// searched part by part, in order, and the last part that has such an element writes the final answer.

// The cursor's place that holds the position in the whole list.
enum { PASSED = 2 };

KERNEL(const Params params) {
    u32 item = (u32(params.first_group) + blockIdx.x) * GROUP + threadIdx.x;
    if (item >= u32(params.items)) return;
    Cursor at = advance(params.start, params.loops[OUTER].strides[0], item);
    u32 low = 0, high = params.terms, passed = at.places[PASSED];
    while (low < high) {
        u32 middle = (low + high) / 2;
        u32 found = evaluate(params, advance(at, params.loops[INNER].strides[0], middle))[0];
        if (found < u32(at.places[EXTRA])) low = middle + 1; else high = middle;
    }
    if (low > 0 || passed == 0) store(params, at, {passed + low});
}
