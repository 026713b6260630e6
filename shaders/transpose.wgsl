// An elementwise op with transposed sources. A workgroup loads a tile of each such source into shared memory along that
// source's fastest loop (the second). It then computes and stores along the destination's fastest loop (the first). The
// EXTRA place of the cursor holds an element's index in the tile.

fn moved(at: Cursor, by: vec2<u32>) -> Cursor {
    return advance(advance(at, strides_of(OUTER, 0u), by.x), strides_of(OUTER, 1u), by.y);
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let sizes = vec2(size_of(OUTER, 0u), size_of(OUTER, 1u));
    let tiles = (sizes + TILE - 1u) / TILE;
    let number = launch.first_group + group.x;
    let first = vec2(number % tiles.x, number / tiles.x % tiles.y) * TILE;
    var corner = moved(locate(start(), OUTER, 2u, number / tiles.x / tiles.y), first);
    corner.high[EXTRA % 4u] = 0u;
    let across = lane % TILE;

    for (var down = lane / TILE; down < TILE; down += GROUP / TILE) {
        if all(first + vec2(down, across) < sizes) {
            stage(moved(corner, vec2(down, across)));
        }
    }
    workgroupBarrier();
    for (var down = lane / TILE; down < TILE; down += GROUP / TILE) {
        if all(first + vec2(across, down) < sizes) {
            let at = moved(corner, vec2(across, down));
            store(at, evaluate(at));
        }
    }
}
