// Sparse × dense with one thread per piece and pack of WIDTH columns.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let place = place_of(group.x, lane);
    if !place.exists {
        return;
    }
    let destination = target_of(place.piece);
    let origin = origin_of(destination.row / launch.params.rows, place.pack);
    let row_stride = launch.params.row_stride;
    let end = start_of(place.piece + 1u);

    var sums = array<Number, WIDTH>();
    for (var first = start_of(place.piece); first < end; first += BLOCK) {
        var block = array<Number, WIDTH>();
        for (var entry = first; entry < min(first + BLOCK, end); entry++) {
            let value = values[entry];
            let words = words_of_$unit(dense[origin + columns[entry] * row_stride]);
            for (var at = 0u; at < WIDTH; at++) {
                block[at] = plus(block[at], times(value, extract_$number(words, at, $size)));
            }
        }
        for (var at = 0u; at < WIDTH; at++) {
            sums[at] = plus(sums[at], block[at]);
        }
    }

    var words = vec4(0u);
    for (var at = 0u; at < WIDTH; at++) {
        words |= placed_$number(canonical(sums[at]), at, $size);
    }
    store(destination, place.pack, unit_of_$unit(words));
}
