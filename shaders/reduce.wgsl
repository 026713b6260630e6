// The first half of the reduction order: a lane takes every LANES-th term of its chunk.

fn lane_total(chunk: Chunk, lane: u32) -> Number {
    var total = scalar_$number(NEUTRAL);
    for (var at = chunk.first + lane; at < chunk.end; at += LANES) {
        total = combine(total, evaluate(locate(chunk.at, INNER, 0u, at))[0]);
    }
    return total;
}
