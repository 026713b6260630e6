// The digit histogram of a radix sort. Each thread counts the digits of one chunk of keys, or ranks them from given
// starts if CARRIED is set. No thread needs another, so there is no barrier.

@group(0) @binding(WINDOWS) var<storage, read> starts: array<u32>;

// The counters are in shared memory, since registers cannot be indexed by data. Each thread has its own column, and so
// its own bank.
var<workgroup> counters: array<array<u32, GROUP>, BINS>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = (launch.first_group + group.x) * GROUP + thread;
    if item >= launch.params.items {
        return;
    }
    let chunk = chunk_of(item);
    for (var bin = 0u; bin < rolled(BINS); bin++) {
        var first = 0u;
        if has(CARRIED) {
            first = starts[position(chunk.at, EXTRA, 0u) + bin * argument(PER_BIN)];
        }
        counters[bin][thread] = first;
    }
    for (var number = chunk.first; number < chunk.end; number++) {
        let at = advance(chunk.at, strides_of(INNER, 0u), number);
        let bin = evaluate(at)[0] % BINS;
        let rank = counters[bin][thread];
        counters[bin][thread] = rank + 1u;
        if has(CARRIED) {
            store(at, Results(rank));
        }
    }
    for (var bin = 0u; bin < select(BINS, 0u, has(CARRIED)); bin++) {
        store(Cursor(chunk.at.low + vec4(bin * argument(PER_BIN), 0u, 0u, 0u), chunk.at.high), Results(counters[bin][thread]));
    }
}
