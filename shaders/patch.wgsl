// The PATCH × PATCH sums of one thread of a dense product. The lines over a row are repeated for each of its columns.

alias Row = array<Number, PATCH>;
alias Patch = array<Row, PATCH>;
alias Indices = array<u32, PATCH>;

fn quick_row_plus(a: Row, b: Row) -> Row {
    return Row(
        quick_plus(a[${each}], b[${each}]),
    );
}

fn quick_add_terms(sums: Row, a: Number, b: Row) -> Row {
    return Row(
        quick_add_term(sums[${each}], a, b[${each}]),
    );
}

// Recomputes one row of a patch with every operation guarded, after the quick sums gave a NaN.
fn exact_row(square: Square, row: u32, columns: Indices) -> Row {
    var sums = Row();
    for (var first = square.first; first < square.end; first += BLOCK) {
        var block = Row();
        for (var k = first; k < min(first + BLOCK, square.end); k++) {
            let a = left(square.at, row, k);
            block[${each}] = add_term(block[${each}], a, right(square.at, columns[${each}], k));
        }
        sums[${each}] = plus(sums[${each}], block[${each}]);
    }
    return sums;
}

fn store_patch(square: Square, rows: Indices, columns: Indices, quick: Patch) {
    for (var down = 0u; down < rolled(PATCH); down++) {
        var sums = Row();
        var row = 0u;
        // Constant indices let the patch stay in registers.
        if down == ${each} { sums = quick[${each}]; row = rows[${each}]; }
        var is_wrong = false;
        is_wrong |= needs_redoing(sums[${each}]);
        if is_wrong && row < size_of(OUTER, 1u) {
            sums = exact_row(square, row, columns);
        }
        store_sum(square.at, row, columns[${each}], sums[${each}]);
    }
}
