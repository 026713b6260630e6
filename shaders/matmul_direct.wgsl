// A dense product with one thread per patch: for thin matrices, and for software drivers.

fn right_at(column: Cursor, step: Cursor, k: u32) -> Number { return screened_factor(term(load_in1(advance(column, step, k))[0])); }

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = (launch.first_group + group.x) * GROUP + thread;
    if item >= launch.params.items {
        return;
    }
    let square = square_of(item, PATCH);
    let columns = square.column + vec4(0u, 1u, 2u, 3u);
    // Hoisted out of the loops, since software drivers would compute these again for each term.
    let step = strides_of(INNER, 0u);
    var lefts: array<Cursor, PATCH>;
    var rights: array<Cursor, PATCH>;
    for (var at = 0u; at < PATCH; at++) {
        lefts[at] = along(square.at, 1u, square.row + at);
        rights[at] = along(square.at, 0u, square.column + at);
    }
    var sums = Patch();
    for (var first = square.first; first < square.end; first += BLOCK) {
        var block = Patch();
        for (var k = first; k < min(first + BLOCK, square.end); k++) {
            let b = Row(right_at(rights[0], step, k), right_at(rights[1], step, k), right_at(rights[2], step, k), right_at(rights[3], step, k));
            for (var down = 0u; down < PATCH; down++) {
                let a = screened_factor(term(load_in0(advance(lefts[down], step, k))[0]));
                block[down] = quick_add_terms(block[down], a, b);
            }
        }
        for (var down = 0u; down < PATCH; down++) {
            sums[down] = quick_row_plus(sums[down], block[down]);
        }
    }
    store_patch(square, square.row, columns, sums);
}
