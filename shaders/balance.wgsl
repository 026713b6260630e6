// Shares a sparse product out by its entries, however unequal its rows are.
//
// Each entry weighs 1, and each piece WEIGHT more. The guides give every workgroup whole pieces of about the same weight.
// Each team of its threads then takes the blocks of the order that start in an equal share of that weight. A piece may pass
// from one team to the next. The later teams then leave their blocks' sums in slots of shared memory, and the first team
// adds them in order.
//
// The kernel defines `slots`, `Place`, `begin`, `sum_of` and `complete`.

@group(0) @binding(LISTS + 6u) var<storage, read> guides: array<u32>;

// Where each piece starts, and where the last one ends.
var<workgroup> bounds: array<u32, MOST_PIECES + 1u>;

// A workgroup's pieces. Their entries are numbered from `base`.
struct Pieces {
    first: u32,
    count: u32,
    base: u32,
    entries: u32,
}

fn guided(guide: u32) -> u32 { return min(max(guides[min(guide, argument(LAST_GUIDE))], argument(FIRST)), argument(END)); }

fn pieces_of(number: u32) -> Pieces {
    let guide = argument(FIRST_GUIDE) + number / argument(TILES) * argument(PER_GROUP);
    let first = guided(guide);
    let end = guided(guide + argument(PER_GROUP));
    return Pieces(first, end - first, start_of(first), start_of(end) - start_of(first));
}

fn stage_bounds(pieces: Pieces, thread: u32) {
    for (var at = thread; at <= pieces.count; at += GROUP) {
        bounds[at] = start_of(pieces.first + at) - pieces.base;
    }
}

// The last piece that weighs in at `weight` or less, where each piece counts `per_piece`.
fn piece_at(pieces: Pieces, weight: u32, per_piece: u32) -> u32 {
    var low = 0u;
    var high = pieces.count - 1u;
    while low < high {
        let middle = high - (high - low) / 2u;
        if bounds[middle] + per_piece * middle <= weight { low = middle; } else { high = middle - 1u; }
    }
    return low;
}

// Sums the share of a team of 2^shift threads, for the columns from `origin`. All threads must call it, since it has a barrier.
fn sum_share(pieces: Pieces, origin: Cursor, shift: u32, thread: u32, is_idle: bool) {
    let weight = pieces.entries + WEIGHT * pieces.count;
    let lane = thread & ((1u << shift) - 1u);
    let low = weight * (thread - lane) / GROUP;
    let high = select(weight * (thread - lane + (1u << shift)) / GROUP, 0u, is_idle);
    var piece = piece_at(pieces, low, WEIGHT);
    var end = bounds[piece + 1u];
    var owns = low == bounds[piece] + WEIGHT * piece;
    var next = bounds[piece] + (low - bounds[piece] - WEIGHT * piece + BLOCK - 1u) / BLOCK * BLOCK;
    // The piece that the share starts in may have no block left.
    var is_done = !owns && next >= end;
    var is_open = false;
    var place = Place();
    var sums = Terms();
    loop {
        if is_done {
            piece++;
            next = end;
            end = bounds[min(piece + 1u, pieces.count)];
            owns = true;
        }
        if next + WEIGHT * piece >= high {
            break;
        }
        if !is_open {
            place = begin(pieces, piece, origin);
        }
        let block = sum_of(place, next, min(next + BLOCK, end));
        if !owns {
            slots[((next / BLOCK) << shift) + lane] = block;
        } else if is_open {
            sums = add(sums, block);
        } else {
            // A block's sum is never -0, so adding it to +0 would change nothing.
            sums = block;
        }
        next += BLOCK;
        is_done = next >= end;
        is_open = owns && !is_done;
        if owns && is_done {
            complete(place, sums);
        }
    }
    workgroupBarrier();
    if is_open {
        for (; next < end; next += BLOCK) {
            sums = add(sums, slots[((next / BLOCK) << shift) + lane]);
        }
        complete(place, sums);
    }
}
