// A formula over whole rows, such as a softmax. 2^shift threads hold a row between them. Each of the formula's PASSES puts
// its terms in shared memory, where they are folded in the order of a reduction.

alias Totals = array<Number, PASSES>;

var<workgroup> cells: array<Number, EACH * GROUP>;

fn fold(first: u32, end: u32, step: u32, is_max: bool) -> Number {
    var total = select(Number(), cells[first], is_max);
    for (var at = first; at < end; at += step) {
        if is_max {
            total = max_${dtype}(total, cells[at]);
        } else {
            total = plus(total, cells[at]);
        }
    }
    return total;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let shift = shift_of();
    let own = thread & ((1u << shift) - 1u);
    let len = launch.params.terms;
    let item = (launch.first_group + group.x) * (GROUP >> shift) + (thread >> shift);
    // Threads past the last row repeat it, and store nothing.
    let row = locate(start(), OUTER, 0u, min(item, launch.params.items - 1u));
    let next = strides_of(INNER, 0u);
    let base = (thread - own) * EACH;
    var elements: array<Number, EACH>;
    var totals: Totals;
    for (var turn = 0u; turn < EACH; turn++) {
        elements[turn] = evaluate(advance(row, next, min(own + (turn << shift), len - 1u)))[0];
    }

    for (var number = 0u; number < rolled(PASSES); number++) {
        for (var at = own; at < len; at += 1u << shift) {
            let value = term_of_pass(elements[at >> shift], totals, number);
            cells[base + at] = value;
            if KEEPS == 1u && number + 1u == PASSES {
                elements[at >> shift] = value;
            }
        }
        workgroupBarrier();
        // Each lane's total replaces its first term, and then each chunk's total its first lane.
        let is_max = ((MAXIMA >> number) & 1u) == 1u;
        let chunk = own / LANES * CHUNK;
        let lane = chunk + own % LANES;
        if lane < len {
            cells[base + lane] = fold(base + lane, base + min(chunk + CHUNK, len), LANES, is_max);
        }
        workgroupBarrier();
        if lane == chunk && chunk < len {
            cells[base + chunk] = fold(base + chunk, base + min(chunk + LANES, len), 1u, is_max);
        }
        workgroupBarrier();
        totals[number] = fold(base, base + len, CHUNK, is_max);
        workgroupBarrier();
    }

    let results = select(0u, select(1u, len, ELEMENTWISE == 1u), item < launch.params.items);
    for (var at = own; at < results; at += 1u << shift) {
        store(advance(row, next, at), Results(finish(elements[at >> shift], totals)));
    }
}
