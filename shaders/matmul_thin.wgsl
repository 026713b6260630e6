// A dense product with few rows, such as a vector times a matrix, or `dot`. It has too few results to fill a GPU, so the
// terms are shared out too: a thread sums one block of the order, for one column and PATCH rows.
//
// A workgroup takes 2^shift columns, and so several blocks at once. Both factors go through shared memory, DEPTH terms of
// each block at a time, so that the loads coalesce in any layout.

// The right factor by term and thread. At the end of a round it holds the threads' sums, by row.
var<workgroup> wide: array<array<Number, GROUP + 4u>, DEPTH>;
// The left factor by block, term and row.
var<workgroup> narrow: array<Number, NARROW>;

// Stages the terms from `base` on. Past the last term both factors are 0, and adding +0 changes no sum.
fn stage(square: Square, base: u32, thread: u32) {
    let shift = shift_of();
    for (var turn = 0u; turn < DEPTH; turn++) {
        let owner = select(thread, thread / DEPTH + turn * (GROUP / DEPTH), has(RIGHT_ALONG_TERMS));
        let k = select(turn, thread % DEPTH, has(RIGHT_ALONG_TERMS));
        let column = square.column + (owner & ((1u << shift) - 1u));
        let own_term = base + (owner >> shift) * BLOCK + k;
        var factor = Number();
        if own_term < square.end && column < size_of(OUTER, 0u) {
            factor = screened_factor(right(square.at, column, own_term));
        }
        wide[k][owner] = factor;
    }
    for (var at = thread; at < (GROUP >> shift) * DEPTH * PATCH; at += GROUP) {
        let block = at / (DEPTH * PATCH);
        let k = select(at / PATCH, at, has(LEFT_ALONG_TERMS)) % DEPTH;
        let row = select(at, at / DEPTH, has(LEFT_ALONG_TERMS)) % PATCH;
        var factor = Number();
        if base + block * BLOCK + k < square.end {
            factor = screened_factor(left(square.at, square.row + row, base + block * BLOCK + k));
        }
        narrow[(block * DEPTH + k) * PATCH + row] = factor;
    }
}

// Recomputes one result with every operation guarded, after the quick sums gave a NaN.
fn exact_sum(square: Square, row: u32, column: u32) -> Number {
    var sum = Number();
    for (var first = square.first; first < square.end; first += BLOCK) {
        var block = Number();
        for (var k = first; k < min(first + BLOCK, square.end); k++) {
            block = add_term(block, left(square.at, row, k), right(square.at, column, k));
        }
        sum = plus(sum, block);
    }
    return sum;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let shift = shift_of();
    let columns = 1u << shift;
    let square = square_of(launch.first_group + group.x, vec2(columns, PATCH));
    var totals: array<Number, PATCH>;
    for (var first = square.first; first < square.end; first += (GROUP >> shift) * BLOCK) {
        var sums = array<Number, PATCH>();
        for (var base = first; base < min(first + BLOCK, square.end); base += DEPTH) {
            stage(square, base, thread);
            workgroupBarrier();
            for (var k = 0u; k < rolled(DEPTH); k++) {
                let b = wide[k][thread];
                sums[${each}] = quick_add_term(sums[${each}], narrow[((thread >> shift) * DEPTH + k) * PATCH + ${each}], b);
            }
            workgroupBarrier();
        }
        wide[${each}][thread] = sums[${each}];
        workgroupBarrier();
        for (var owner = thread; thread < columns && owner < GROUP; owner += columns) {
            totals[${each}] = quick_plus(totals[${each}], wide[${each}][owner]);
        }
        workgroupBarrier();
    }
    let column = square.column + thread;
    if thread < columns && column < size_of(OUTER, 0u) {
        for (var row = 0u; row < min(PATCH, size_of(OUTER, 1u) - square.row); row++) {
            var total = totals[row];
            if needs_redoing(total) {
                total = exact_sum(square, square.row + row, column);
            }
            store_sum(square.at, square.row + row, column, total);
        }
    }
}
