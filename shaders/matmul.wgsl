// What the dense products share. The outer loops are the result's columns, its rows, then its batches.
// A row of a patch is written out, not looped over, which keeps a chunk below lavapipe's limit on iterations.

alias Row = array<Number, PATCH>;
alias Patch = array<Row, PATCH>;

// A square of the result (a patch or a tile), with one chunk of its terms.
struct Square {
    at: Cursor,
    column: u32,
    row: u32,
    first: u32,
    end: u32,
}

fn square_of(item: u32, side: u32) -> Square {
    let squares = (vec2(size_of(OUTER, 0u), size_of(OUTER, 1u)) + side - 1u) / side;
    let rest = item / squares.x / squares.y;
    let chunk = rest % launch.params.chunks;
    let at = advance(locate(start(), OUTER, 2u, rest / launch.params.chunks), per_chunk(), chunk);
    let first = chunk * launch.params.chunk;
    return Square(at, item % squares.x * side, item / squares.x % squares.y * side, first, min(first + launch.params.chunk, launch.params.terms));
}

// Moves to a row or a column. Past the edge it clamps to the last one, and those sums are never stored.
fn along(at: Cursor, axis: u32, index: u32) -> Cursor {
    return advance(at, strides_of(OUTER, axis), min(index, size_of(OUTER, axis) - 1u));
}

fn left(at: Cursor, row: u32, k: u32) -> Number {
    return term(load_in0(advance(along(at, 1u, row), strides_of(INNER, 0u), k))[0]);
}
fn right(at: Cursor, column: u32, k: u32) -> Number {
    return term(load_in1(advance(along(at, 0u, column), strides_of(INNER, 0u), k))[0]);
}

fn right_row(at: Cursor, columns: vec4<u32>, k: u32) -> Row {
    return Row(right(at, columns.x, k), right(at, columns.y, k), right(at, columns.z, k), right(at, columns.w, k));
}

fn quick_row_plus(a: Row, b: Row) -> Row {
    return Row(quick_plus(a[0], b[0]), quick_plus(a[1], b[1]), quick_plus(a[2], b[2]), quick_plus(a[3], b[3]));
}

fn quick_add_terms(sums: Row, a: Number, b: Row) -> Row {
    return Row(quick_add_term(sums[0], a, b[0]), quick_add_term(sums[1], a, b[1]), quick_add_term(sums[2], a, b[2]), quick_add_term(sums[3], a, b[3]));
}

fn row_plus(a: Row, b: Row) -> Row {
    return Row(plus(a[0], b[0]), plus(a[1], b[1]), plus(a[2], b[2]), plus(a[3], b[3]));
}

// Recomputes one row of a patch with every operation guarded, after the quick sums gave a NaN.
fn exact_row(square: Square, row: u32, columns: vec4<u32>) -> Row {
    var sums = Row();
    for (var first = square.first; first < square.end; first += BLOCK) {
        var block = Row();
        for (var k = first; k < min(first + BLOCK, square.end); k++) {
            let a = left(square.at, row, k);
            let b = right_row(square.at, columns, k);
            block = Row(add_term(block[0], a, b[0]), add_term(block[1], a, b[1]), add_term(block[2], a, b[2]), add_term(block[3], a, b[3]));
        }
        sums = row_plus(sums, block);
    }
    return sums;
}

fn store_patch(square: Square, top: u32, columns: vec4<u32>, quick: Patch) {
    for (var down = 0u; down < min(PATCH, size_of(OUTER, 1u) - min(top, size_of(OUTER, 1u))); down++) {
        var sums = quick[down];
        if needs_redoing(sums[0]) | needs_redoing(sums[1]) | needs_redoing(sums[2]) | needs_redoing(sums[3]) {
            sums = exact_row(square, top + down, columns);
        }
        for (var across = 0u; across < PATCH; across++) {
            if columns[across] < size_of(OUTER, 0u) {
                store(along(along(square.at, 1u, top + down), 0u, columns[across]), Results(finish(sums[across])));
            }
        }
    }
}
