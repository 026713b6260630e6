// Sparse × dense with one thread per piece and pack of columns. Many threads need each entry, so a workgroup loads it
// once, coalesced, into shared memory. Each pass takes a slice of every piece, so that long pieces do not wait for each
// other.

var<workgroup> bounds: array<u32, GROUP + 1u>;
var<workgroup> longest: atomic<u32>;
var<workgroup> staged_columns: array<u32, STAGE + STAGE / 32u>;
var<workgroup> staged_values: array<Number, STAGE + STAGE / 32u>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = first_piece(group.x);
    let pieces = min(argument(PER_GROUP), argument(END) - first);
    for (var at = thread; at <= pieces; at += GROUP) {
        bounds[at] = start_of(first + at);
    }
    if thread == 0u {
        atomicStore(&longest, 0u);
    }
    workgroupBarrier();
    if thread < pieces {
        atomicMax(&longest, bounds[thread + 1u] - bounds[thread]);
    }
    let most = workgroupUniformLoad(&longest);

    let share = share_of(group.x, thread);
    let own = share.piece - first;
    var count = 0u;
    if !share.is_idle {
        count = bounds[own + 1u] - bounds[own];
    }
    let shift = firstLeadingBit(STAGE / argument(PER_GROUP));
    let slice = 1u << shift;
    let per_row = per_chunk();
    var sums = Terms();
    var block = Terms();
    for (var done = 0u; done < most; done += slice) {
        for (var at = thread; at < (pieces << shift); at += GROUP) {
            let entry = bounds[at >> shift] + done + (at & (slice - 1u));
            if entry < bounds[(at >> shift) + 1u] {
                staged_columns[padded(at)] = columns[entry];
                staged_values[padded(at)] = values[entry];
            }
        }
        workgroupBarrier();
        for (var next = done; next < min(count, done + slice); next++) {
            let at = padded((own << shift) + next - done);
            block = add(block, product(advance(share.at, per_row, staged_columns[at]), staged_values[at]));
            if next % BLOCK == BLOCK - 1u {
                sums = add(sums, block);
                block = Terms();
            }
        }
        workgroupBarrier();
    }
    if !share.is_idle {
        store_sums(share.at, share.slot, add(sums, block));
    }
}
