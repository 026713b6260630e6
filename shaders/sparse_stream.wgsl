// Sparse × dense for few columns, of which a workgroup takes one. All threads stage the products with coalesced loads, then
// each sums its share of them, and then all store the results.

var<workgroup> products: array<Number, MOST_ENTRIES + MOST_ENTRIES / 32u>;
var<workgroup> slots: array<Terms, MOST_ENTRIES / BLOCK + 1u>;
var<workgroup> results: array<Terms, MOST_PIECES>;

// A piece's sum goes to its own place in `results`.
alias Place = u32;

fn begin(pieces: Pieces, piece: u32, origin: Cursor) -> Place { return piece; }
fn complete(place: Place, sums: Terms) { results[place] = sums; }

fn sum_of(place: Place, first: u32, end: u32) -> Terms {
    var sum = Number();
    for (var next = first; next < end; next++) {
        sum = plus(sum, products[padded(next)]);
    }
    return Terms(sum);
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = launch.first_group + group.x;
    let pieces = pieces_of(number);
    if pieces.count == 0u {
        return;
    }
    stage_bounds(pieces, thread);
    workgroupBarrier();
    let column = number % argument(TILES);
    let rows = vec2(target_of(pieces.first).row, target_of(pieces.first + pieces.count - 1u).row);
    let batches = rows / size_of(OUTER, 0u);
    let origin = place_of(rows.x, column);
    for (var at = thread; at < pieces.entries; at += GROUP) {
        var own = origin;
        // The entries may belong to several batches, each with its own dense operand.
        if !has(SHARED) && batches.x != batches.y {
            own = place_of(target_of(pieces.first + piece_at(pieces, at, 0u)).row, column);
        }
        products[padded(at)] = product(advance(own, per_chunk(), columns[pieces.base + at]), value_of(pieces.base + at))[0];
    }
    workgroupBarrier();
    sum_share(pieces, origin, 0u, thread, false);
    workgroupBarrier();
    for (var piece = thread; piece < pieces.count; piece += GROUP) {
        let destination = target_of(pieces.first + piece);
        store_sums(place_of(destination.row, column), destination.slot, results[piece]);
    }
}
