// A source that `transpose` reads through a tile of shared memory. One column of padding avoids bank conflicts.

var<workgroup> tile_${name}: array<${bits}, TILE * (TILE + 1u)>;

fn stage_${name}(at: Cursor) {
    tile_${name}[position(at, EXTRA, 0u)] = load_global_${name}(at)[0];
}

fn load_${name}(at: Cursor) -> array<${bits}, WIDTH> {
    return array(tile_${name}[position(at, EXTRA, 0u)]);
}
