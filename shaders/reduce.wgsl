// Step one of the reduction order: a lane combines every LANES-th term of its chunk. A thread's WIDTH elements are
// either one lane of RESULTS outputs, or LANES_AT_ONCE lanes of one output.

const LANES_AT_ONCE = WIDTH / RESULTS;

fn neutrals() -> Terms {
    var all: Terms;
    for (var at = 0u; at < WIDTH; at++) {
        all[at] = scalar_${number}(NEUTRAL);
    }
    return all;
}

fn combined(a: Terms, b: Terms) -> Terms {
    var both: Terms;
    for (var at = 0u; at < WIDTH; at++) {
        both[at] = combine(a[at], b[at]);
    }
    return both;
}

fn lane_totals(chunk: Chunk, lane: u32) -> Terms {
    var totals = neutrals();
    // If the terms are evenly spaced, add a stride instead of locating each, which is far quicker on a software driver.
    let is_even = launch.params.ranks[INNER] == 1u;
    let stride = strides_of(INNER, 0u);
    var term = chunk.first + lane;
    while term < chunk.end {
        var at = locate(chunk.at, INNER, 0u, term);
        let end = select(term + 1u, chunk.end, is_even);
        for (; term < end; term += LANES) {
            totals = combined(totals, evaluate(at));
            at = advance(at, stride, LANES);
        }
    }
    return totals;
}

fn store_totals(chunk: Chunk, totals: Terms) {
    var results: Results;
    for (var at = 0u; at < RESULTS; at++) {
        results[at] = finish(totals[at]);
    }
    store(chunk.at, results);
}
