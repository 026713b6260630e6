// Sums the partial sums of long rows, with one thread per piece and column.

@group(0) @binding(5) var<storage, read> terms: array<Number>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let place = place_of(group.x, lane);
    if !place.exists {
        return;
    }
    let end = start_of(place.piece + 1u);
    var sum = Number();
    for (var first = start_of(place.piece); first < end; first += BLOCK) {
        var block = Number();
        for (var slot = first; slot < min(first + BLOCK, end); slot++) {
            block = plus(block, terms[launch.params.start + slot * launch.params.packs + place.pack]);
        }
        sum = plus(sum, block);
    }
    store(target_of(place.piece), place.pack, canonical(sum));
}
