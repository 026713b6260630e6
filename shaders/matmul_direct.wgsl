// A dense product with one thread per patch: for small matrices, and for software drivers.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = (launch.first_group + group.x) * GROUP + thread;
    if item >= launch.params.items {
        return;
    }
    let square = square_of(item, vec2(PATCH));
    // Hoisted out of the loops, since software drivers would compute these again for each term.
    let step = strides_of(INNER, 0u);
    var rows: Indices;
    var columns: Indices;
    rows[${each}] = square.row + ${each};
    columns[${each}] = square.column + ${each};
    let left_${each} = along(square.at, 1u, rows[${each}]);
    let right_${each} = along(square.at, 0u, columns[${each}]);
    var sums = Patch();
    for (var first = square.first; first < square.end; first += BLOCK) {
        var block = Patch();
        for (var k = first; k < min(first + BLOCK, square.end); k++) {
            let b = Row(
                screened_factor(factor1(load_in1(advance(right_${each}, step, k))[0])),
            );
            block[${each}] = quick_add_terms(block[${each}], screened_factor(factor0(load_in0(advance(left_${each}, step, k))[0])), b);
        }
        sums[${each}] = quick_row_plus(sums[${each}], block[${each}]);
    }
    store_patch(square, rows, columns, sums);
}
