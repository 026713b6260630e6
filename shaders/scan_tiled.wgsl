// A prefix sum over spans of up to LANES blocks. A workgroup loads CELLS terms together, and scans them in shared memory.
// Each span takes 2^shift cells.

@group(0) @binding(WINDOWS) var<storage, read> carries: array<Number>;

var<workgroup> cells: array<Number, CELLS + CELLS / 32u>;
// The total of each block of terms, and the sum of the totals before it in its span.
var<workgroup> totals: array<Number, CELLS / LANES>;
var<workgroup> earlier: array<Number, CELLS / LANES>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let shift = shift_of();
    let spans = CELLS >> shift;
    let threads = GROUP / spans;
    let slot = select(thread / threads, thread % spans, has(ACROSS));
    let own = select(thread % threads, thread / spans, has(ACROSS));
    let item = (launch.first_group + group.x) * spans + slot;
    let base = slot << shift;
    let chunk = chunk_of(min(item, launch.params.items - 1u));
    let len = select(0u, chunk.end - chunk.first, item < launch.params.items);
    let next = strides_of(INNER, 0u);
    for (var at = own; at < (1u << shift); at += threads) {
        var value = Number();
        if at < len {
            value = evaluate(advance(chunk.at, next, chunk.first + at))[0];
        }
        cells[padded(base + at)] = value;
    }
    workgroupBarrier();

    if thread < CELLS / LANES {
        var running = Number();
        for (var at = padded(thread * LANES); at < padded(thread * LANES) + rolled(LANES); at++) {
            let before = running;
            running = plus(running, cells[at]);
            cells[at] = select(running, before, has(EXCLUSIVE));
        }
        totals[thread] = running;
    }
    workgroupBarrier();
    if thread < CELLS / LANES {
        var sum = Number();
        for (var block = (((thread * LANES) >> shift) << shift) / LANES; block < thread; block++) {
            sum = plus(sum, totals[block]);
        }
        earlier[thread] = sum;
    }
    workgroupBarrier();

    var carry = Number();
    if has(CARRIED) {
        carry = carries[position(chunk.at, EXTRA, 0u)];
    }
    // A span's total is its last running sum, and the destination does not move along the terms then.
    for (var at = select(own, len - 1u + own, has(TOTALS) && len > 0u); at < len; at += threads) {
        let sum = plus(plus(carry, earlier[(base + at) / LANES]), cells[padded(base + at)]);
        store(advance(chunk.at, next, chunk.first + at), Results(finish(sum)));
    }
}
