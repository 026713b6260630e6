// A dense product with one thread per patch: for thin matrices, and for software drivers.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = (launch.first_group + group.x) * GROUP + thread;
    if item >= launch.params.items {
        return;
    }
    let square = square_of(item, PATCH);
    let columns = square.column + vec4(0u, 1u, 2u, 3u);
    var sums = Patch();
    for (var first = square.first; first < square.end; first += BLOCK) {
        var block = Patch();
        for (var k = first; k < min(first + BLOCK, square.end); k++) {
            let row = right_row(square.at, columns, k);
            let b = Row(screened(row[0]), screened(row[1]), screened(row[2]), screened(row[3]));
            for (var down = 0u; down < PATCH; down++) {
                block[down] = quick_row_plus(block[down], quick_row_times(screened(left(square.at, square.row + down, k)), b));
            }
        }
        for (var down = 0u; down < PATCH; down++) {
            sums[down] = quick_row_plus(sums[down], block[down]);
        }
    }
    store_patch(square, square.row, columns, sums);
}
