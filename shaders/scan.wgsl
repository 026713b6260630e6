// A prefix sum. Each thread scans one block of terms, and adds the block's carry to each result.

@group(0) @binding(WINDOWS) var<storage, read> carries: array<Number>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = (launch.first_group + group.x) * GROUP + thread;
    if item >= launch.params.items {
        return;
    }
    let chunk = chunk_of(item);
    var carry = IDENTITY;
    if has(CARRIED) {
        carry = carries[position(chunk.at, EXTRA, 0u)];
    }
    var running = IDENTITY;
    for (var number = chunk.first; number < chunk.end; number++) {
        let at = advance(chunk.at, strides_of(INNER, 0u), number);
        let before = running;
        running = folded(running, evaluate(at)[0]);
        store(at, Results(finish(folded(carry, select(running, before, has(EXCLUSIVE))))));
    }
}
