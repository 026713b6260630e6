// A gather or a scatter, with one thread per index. The inner loop is the part of the table that this launch sees,
// and `evaluate` gives the index counted from that part's start.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = (launch.first_group + group.x) * GROUP + thread;
    if item >= launch.params.items {
        return;
    }
    let at = locate(start(), OUTER, 0u, item);
    let index = evaluate(at)[0];
    if index.y == 0u && index.x < launch.params.terms {
        let moved = advance(at, strides_of(INNER, 0u), index.x);
        store(moved, load_in2(moved));
    }
}
