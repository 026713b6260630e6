// Sparse × dense for few columns. A workgroup takes one column of consecutive pieces, whose entries are consecutive
// too. All threads stage the products with coalesced loads, then each sums its own piece in order.

var<workgroup> staged: array<Number, STAGE + STAGE / 32u>;

// The row of `entry`, which belongs to a piece from `first` to `last`.
fn row_of(entry: u32, first: u32, last: u32) -> u32 {
    var low = first;
    var high = last;
    while low < high {
        let middle = high - (high - low) / 2u;
        if start_of(middle) <= entry { low = middle; } else { high = middle - 1u; }
    }
    return target_of(low).row;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let column = (launch.first_group + group.x) % argument(TILES);
    let first = first_piece(group.x);
    let last = min(first + argument(PER_GROUP), argument(END)) - 1u;
    let rows = vec2(target_of(first).row, target_of(last).row);
    let batches = rows / size_of(OUTER, 0u);
    let one_origin = (launch.params.flags & SHARED) != 0u || batches.x == batches.y;
    let origin = place_of(rows.x, column);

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
            var own = origin;
            if !one_origin {
                own = place_of(row_of(base + at, first, last), column);
            }
            staged[padded(at)] = product(advance(own, per_chunk(), columns[base + at]), values[base + at])[0];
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
        let destination = target_of(piece);
        store_sums(place_of(destination.row, column), destination.slot, Terms(plus(sum, block)));
    }
}
