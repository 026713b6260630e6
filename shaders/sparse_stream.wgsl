// Sparse × dense for one column. A workgroup takes consecutive pieces, whose entries are consecutive
// too. All threads stage the products with coalesced loads, then each sums its own piece in order.

var<workgroup> staged: array<Number, STAGE + STAGE / 32u>;

// A gap every 32 products keeps rows of equal length off a single bank.
fn padded(at: u32) -> u32 { return at + at / 32u; }

// The batch of `entry`, which belongs to a piece from `first` to `last`.
fn batch_of(entry: u32, first: u32, last: u32) -> u32 {
    var low = first;
    var high = last;
    while low < high {
        let middle = high - (high - low) / 2u;
        if start_of(middle) <= entry { low = middle; } else { high = middle - 1u; }
    }
    return target_of(low).row / launch.params.rows;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let params = launch.params;
    let number = launch.first_group + group.x;
    let column = number % params.tiles;
    let first = params.first + number / params.tiles * params.per_group;
    let last = min(first + params.per_group, params.end) - 1u;
    let batch = target_of(first).row / params.rows;
    let one_origin = params.batch_stride == 0u || batch == target_of(last).row / params.rows;

    let piece = first + lane;
    var begin = 0u;
    var end = 0u;
    if piece <= last {
        begin = start_of(piece);
        end = start_of(piece + 1u);
    }
    var next = begin;
    var sum = Number();
    var block = Number();

    let group_end = start_of(last + 1u);
    for (var base = start_of(first); base < group_end; base += STAGE) {
        for (var at = lane; at < min(STAGE, group_end - base); at += GROUP) {
            var own_batch = batch;
            if !one_origin {
                own_batch = batch_of(base + at, first, last);
            }
            let factor = dense[origin_of(own_batch, column) + columns[base + at] * params.row_stride];
            staged[padded(at)] = times(values[base + at], factor);
        }
        workgroupBarrier();
        while next < min(end, base + STAGE) {
            block = plus(block, staged[padded(next - base)]);
            next++;
            if (next - begin) % BLOCK == 0u {
                sum = plus(sum, block);
                block = Number();
            }
        }
        workgroupBarrier();
    }
    if piece <= last {
        store(target_of(piece), column, canonical(plus(sum, block)));
    }
}
