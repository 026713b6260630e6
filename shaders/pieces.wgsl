// What the sparse kernels share: a piece's terms, and where its sum goes. The outer loops are the rows and then the
// batches, and the inner ones the columns. `per_chunk` goes from one row of the source to the next.
// A piece has at most BLOCK * BLOCK terms, which keeps every loop far below lavapipe's limit.

struct Target {
    row: u32,
    slot: u32,
}

@group(0) @binding(LISTS + 1u) var<storage, read_write> partials: array<Number>;
@group(0) @binding(LISTS + 2u) var<storage, read> starts: array<u32>;
@group(0) @binding(LISTS + 3u) var<storage, read> targets: array<Target>;

// The index of a piece's first term, relative to the window's first term.
fn start_of(piece: u32) -> u32 { return starts[piece - argument(PIECE_BASE)] - argument(TERM_BASE); }

fn target_of(piece: u32) -> Target {
    var found = Target(piece, FINAL);
    if has(SPLIT) {
        found = targets[piece - argument(PIECE_BASE)];
    }
    return found;
}

fn place_of(row: u32, column: u32) -> Cursor {
    return locate(locate(start(), INNER, 0u, column), OUTER, 0u, row);
}

fn add(a: Terms, b: Terms) -> Terms {
    var sums: Terms;
    for (var lane = 0u; lane < WIDTH; lane++) {
        sums[lane] = folded(a[lane], b[lane]);
    }
    return sums;
}

fn no_terms() -> Terms {
    var sums: Terms;
    for (var lane = 0u; lane < WIDTH; lane++) {
        sums[lane] = IDENTITY;
    }
    return sums;
}

fn store_sums(at: Cursor, slot: u32, sums: Terms) {
    var results: Results;
    for (var lane = 0u; lane < WIDTH; lane++) {
        results[lane] = finish(sums[lane]);
        if slot != FINAL {
            partials[slot * argument(COLUMNS) + position(at, EXTRA, lane)] = sums[lane];
        }
    }
    if slot == FINAL {
        store(at, results);
    }
}
