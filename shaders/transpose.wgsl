// A workgroup computes a tile along the sources' fast loop, the second, and writes it along the
// destination's, the first.

// The extra column spreads a column of the tile over all banks.
var<workgroup> tile: array<array<Result, TILE + 1u>, TILE>;

fn element_at(batch: Cursor, index: vec2<u32>) -> Cursor {
    return advance(advance(batch, strides_of(OUTER, 0u), index.x), strides_of(OUTER, 1u), index.y);
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let sizes = vec2(size_of(OUTER, 0u), size_of(OUTER, 1u));
    let tiles = (sizes + TILE - 1u) / TILE;
    let number = launch.first_group + group.x;
    let corner = vec2(number % tiles.x, number / tiles.x % tiles.y) * TILE;
    let batch = locate(start(), OUTER, 2u, number / tiles.x / tiles.y);
    let across = lane % TILE;

    for (var down = lane / TILE; down < TILE; down += GROUP / TILE) {
        let index = corner + vec2(down, across);
        if all(index < sizes) {
            tile[down][across] = evaluate(element_at(batch, index))[0];
        }
    }
    workgroupBarrier();
    for (var down = lane / TILE; down < TILE; down += GROUP / TILE) {
        let index = corner + vec2(across, down);
        if all(index < sizes) {
            store(element_at(batch, index), Results(tile[across][down]));
        }
    }
}
