// A workgroup reads a tile along the source's fast loop and writes it along the destination's.

struct Params {
    groups: u32,
    rank: u32,
    dst: u32,
    src: u32,
    // The destination's fast loop, the source's fast loop, then the others.
    steps: array<Step, 8>,
}

// The extra column spreads a column of the tile over all banks.
var<workgroup> tile: array<array<Unit, TILE + 1u>, TILE>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let written = launch.params.steps[0];
    let read = launch.params.steps[1];
    let tiles = (vec2(written.size, read.size) + TILE - 1u) / TILE;
    let number = launch.first_group + group.x;
    let corner = vec2(number % tiles.x, number / tiles.x % tiles.y) * TILE;
    let at = locate(number / tiles.x / tiles.y, 2u);
    let across = lane % TILE;

    for (var down = lane / TILE; down < TILE; down += GROUP / TILE) {
        let index = corner + vec2(down, across);
        if index.x < written.size && index.y < read.size {
            tile[down][across] = src[at.y + index.x * written.src + index.y * read.src];
        }
    }
    workgroupBarrier();
    for (var down = lane / TILE; down < TILE; down += GROUP / TILE) {
        let index = corner + vec2(across, down);
        if index.x < written.size && index.y < read.size {
            dst[at.x + index.x * written.dst + index.y * read.dst] = tile[across][down];
        }
    }
}
