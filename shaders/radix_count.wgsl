// The histogram of one tile of a radix sort's digits. There are as many bins as threads.

var<workgroup> counts: array<atomic<u32>, BINS>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = chunk_of(launch.first_group + group.x);
    let next = strides_of(INNER, 0u);
    atomicStore(&counts[thread], 0u);
    workgroupBarrier();
    for (var at = tile.first + thread; at < tile.end; at += GROUP) {
        atomicAdd(&counts[evaluate(advance(tile.at, next, at))[0] % BINS], 1u);
    }
    workgroupBarrier();
    store(advance(tile.at, next, thread), Results(atomicLoad(&counts[thread])));
}
