// Sums the partial sums of long rows, with one thread per piece and column.

struct Params {
    pieces: u32,
    per_group: u32,
    tiles: u32,
    packs: u32,
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let place = place_of(group.x, lane);
    if !place.exists {
        return;
    }
    let end = starts[place.piece + 1u];
    var sum = Number();
    for (var first = starts[place.piece]; first < end; first += BLOCK) {
        var block = Number();
        for (var slot = first; slot < min(first + BLOCK, end); slot++) {
            block = plus(block, partials[slot * launch.params.packs + place.pack]);
        }
        sum = plus(sum, block);
    }
    store(targets[place.piece], place.pack, canonical(sum));
}
