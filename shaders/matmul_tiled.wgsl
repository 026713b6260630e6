// A dense product with one workgroup per tile. It stages DEPTH terms of both factors at a time, and loads the next ones
// while it multiplies these, into a second pair of buffers.

const SIDE = TILE / PATCH;
const LOADS = TILE / 32u;

// A factor by term, with the second buffer's terms counted on from the first's, and then by place.
alias Four = array<Number, 4>;
alias Staged = array<array<array<Four, SIDE>, PATCH / 4u>, 2u * DEPTH>;

var<workgroup> lefts: Staged;
var<workgroup> rights: Staged;

// A thread reads its rows and its columns from shared memory in fours. This is the place of one of them.
fn place_of(thread: u32, at: u32) -> u32 { return thread * 4u + at % 4u + at / 4u * 64u; }

// The row or column at a place. Those of one thread lie 8 apart, so that neighbouring threads store neighbours.
fn index_at(place: u32) -> u32 { return place / 32u * 32u + place % 32u / 4u + place % 4u * 8u; }

// Where a four lies among those of term `k`. The XOR spreads a factor that is loaded along its terms over all banks. There is
// no room for padding.
fn swizzled(k: u32, four: u32) -> u32 { return four ^ (k % DEPTH); }

// The term and the first place that a thread loads, chosen so that the loads coalesce.
fn share_of(thread: u32, flag: u32) -> vec2<u32> {
    return select(vec2(thread / 32u, thread % 32u), vec2(thread % DEPTH, thread / DEPTH), has(flag));
}

struct Loaded {
    left: array<Number, LOADS>,
    right: array<Number, LOADS>,
}

// Past the last term both factors are 0, and adding +0 changes no sum.
fn fetch(square: Square, base: u32, a: vec2<u32>, b: vec2<u32>) -> Loaded {
    var loaded: Loaded;
    for (var at = 0u; at < LOADS; at++) {
        if base + a.x < square.end {
            loaded.left[at] = left(square.at, square.row + index_at(a.y) + 32u * at, base + a.x);
        }
        if base + b.x < square.end {
            loaded.right[at] = right(square.at, square.column + index_at(b.y) + 32u * at, base + b.x);
        }
    }
    return loaded;
}

fn stash(loaded: Loaded, turn: u32, a: vec2<u32>, b: vec2<u32>) {
    for (var at = 0u; at < LOADS; at++) {
        lefts[turn + a.x][at / 2u][swizzled(a.x, a.y / 4u) + at % 2u * 8u][a.y % 4u] = screened_factor(loaded.left[at]);
        rights[turn + b.x][at / 2u][swizzled(b.x, b.y / 4u) + at % 2u * 8u][b.y % 4u] = screened_factor(loaded.right[at]);
    }
    workgroupBarrier();
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let square = square_of(launch.first_group + group.x, vec2(TILE));
    let a = share_of(thread, LEFT_ALONG_TERMS);
    let b = share_of(thread, RIGHT_ALONG_TERMS);
    let own = vec2(thread % SIDE, thread / SIDE);
    // The first term of the buffer being read.
    var turn = 0u;
    stash(fetch(square, square.first, a, b), turn, a, b);

    var sums = Patch();
    for (var first = square.first; first < square.end; first += BLOCK) {
        var block = Patch();
        for (var base = first; base < min(first + BLOCK, square.end); base += DEPTH) {
            let loaded = fetch(square, base + DEPTH, a, b);
            let end = turn + DEPTH;
            for (var k = turn; k < end; k++) {
                let top = swizzled(k, own.y);
                let side = swizzled(k, own.x);
                let row = Row(
                    rights[k][${each} / 4u][side][${each} % 4u],
                );
                block[${each}] = quick_add_terms(block[${each}], lefts[k][${each} / 4u][top][${each} % 4u], row);
            }
            turn ^= DEPTH;
            stash(loaded, turn, a, b);
        }
        sums[${each}] = quick_row_plus(sums[${each}], block[${each}]);
    }
    var rows: Indices;
    var columns: Indices;
    rows[${each}] = square.row + index_at(place_of(own.y, ${each}));
    columns[${each}] = square.column + index_at(place_of(own.x, ${each}));
    store_patch(square, rows, columns, sums);
}
