// Sparse × dense with teams of 2^shift threads, each of which takes a pack of columns. A whole team needs each entry, so a
// workgroup loads its entries once, coalesced, into shared memory.

var<workgroup> staged_columns: array<u32, MOST_ENTRIES + MOST_ENTRIES / 32u>;
var<workgroup> staged_values: array<Number, MOST_ENTRIES + MOST_ENTRIES / 32u>;
var<workgroup> slots: array<Terms, SLOTS / WIDTH>;

fn column_at(entry: u32) -> u32 { return staged_columns[padded(entry)]; }
fn value_at(entry: u32) -> Number { return staged_values[padded(entry)]; }

// Where a piece's dense operand lies, and where its sum goes.
struct Place {
    at: Cursor,
    slot: u32,
}

fn begin(pieces: Pieces, piece: u32, origin: Cursor) -> Place {
    let destination = target_of(pieces.first + piece);
    return Place(locate(origin, OUTER, 0u, destination.row), destination.slot);
}

fn sum_of(place: Place, first: u32, end: u32) -> Terms { return block_sum(place.at, per_chunk(), first, end); }
fn complete(place: Place, sums: Terms) { store_sums(place.at, place.slot, sums); }

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = launch.first_group + group.x;
    let pieces = pieces_of(number);
    if pieces.count == 0u {
        return;
    }
    stage_bounds(pieces, thread);
    for (var at = thread; at < pieces.entries; at += GROUP) {
        staged_columns[padded(at)] = columns[pieces.base + at];
        staged_values[padded(at)] = screened(value_of(pieces.base + at), false);
    }
    first_entry = pieces.base;
    workgroupBarrier();
    let shift = shift_of();
    let column = (((number % argument(TILES)) << shift) + (thread & ((1u << shift) - 1u))) * WIDTH;
    sum_share(pieces, locate(start(), INNER, 0u, column), shift, thread, column >= launch.params.terms);
}
