// Lower bounds in a sorted list. Each thread counts the elements below its own number, by binary search. A long list is
// searched part by part, in order, and the last part that has such an element writes the final answer.

// The cursor's place that holds the position in the whole list.
const PASSED = 2u;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = (launch.first_group + group.x) * GROUP + thread;
    if item >= launch.params.items {
        return;
    }
    let at = advance(start(), strides_of(OUTER, 0u), item);
    var low = 0u;
    var high = launch.params.terms;
    while low < high {
        let middle = (low + high) / 2u;
        let is_less = evaluate(advance(at, strides_of(INNER, 0u), middle))[0] < position(at, EXTRA, 0u);
        low = select(low, middle + 1u, is_less);
        high = select(middle, high, is_less);
    }
    let passed = position(at, PASSED, 0u);
    if low > 0u || passed == 0u {
        store(at, Results(passed + low));
    }
}
