// What the dense products share. The outer loops are the result's columns, its rows, then its batches.

// A rectangle of the result, such as a patch or a tile, with one chunk of its terms.
struct Square {
    at: Cursor,
    column: u32,
    row: u32,
    first: u32,
    end: u32,
}

fn square_of(item: u32, sides: vec2<u32>) -> Square {
    let squares = (vec2(size_of(OUTER, 0u), size_of(OUTER, 1u)) + sides - 1u) / sides;
    let rest = item / squares.x / squares.y;
    let chunk = rest % launch.params.chunks;
    let at = advance(locate(start(), OUTER, 2u, rest / launch.params.chunks), per_chunk(), chunk);
    let first = chunk * launch.params.chunk;
    return Square(at, item % squares.x * sides.x, item / squares.x % squares.y * sides.y, first, min(first + launch.params.chunk, launch.params.terms));
}

// Moves to a row or a column. Past the edge it clamps to the last one, and those sums are never stored.
fn along(at: Cursor, axis: u32, index: u32) -> Cursor {
    return advance(at, strides_of(OUTER, axis), min(index, size_of(OUTER, axis) - 1u));
}

fn left(at: Cursor, row: u32, k: u32) -> Number {
    return factor0(load_in0(advance(along(at, 1u, row), strides_of(INNER, 0u), k))[0]);
}
fn right(at: Cursor, column: u32, k: u32) -> Number {
    return factor1(load_in1(advance(along(at, 0u, column), strides_of(INNER, 0u), k))[0]);
}

// Stores one sum, unless it lies past the edge.
fn store_sum(at: Cursor, row: u32, column: u32, sum: Number) {
    if row < size_of(OUTER, 1u) && column < size_of(OUTER, 0u) {
        store(along(along(at, 1u, row), 0u, column), Results(finish(sum)));
    }
}
