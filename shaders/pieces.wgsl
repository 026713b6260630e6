// What the sparse kernels share: which piece and pack of columns a thread takes, and where its sum goes.
// A piece has at most BLOCK * BLOCK terms, which keeps every loop far below lavapipe's limit.

const FINAL = 0xffffffffu;

alias Unit = Unit$unit;

struct Target {
    row: u32,
    slot: u32,
}

@group(0) @binding(1) var<storage, read_write> out: array<Unit>;
@group(0) @binding(2) var<storage, read_write> partials: array<Unit>;
@group(0) @binding(3) var<storage, read> starts: array<u32>;
@group(0) @binding(4) var<storage, read> targets: array<Target>;

struct Place {
    piece: u32,
    pack: u32,
    exists: bool,
}

// Neighbouring threads take neighbouring packs of one piece, so their loads and stores coalesce.
fn place_of(group: u32, lane: u32) -> Place {
    let params = launch.params;
    let number = launch.first_group + group;
    let lanes = GROUP / params.per_group;
    let piece = number / params.tiles * params.per_group + lane / lanes;
    let pack = number % params.tiles * lanes + lane % lanes;
    return Place(piece, pack, lane / lanes < params.per_group && piece < params.pieces && pack < params.packs);
}

fn store(destination: Target, pack: u32, sum: Unit) {
    if destination.slot == FINAL {
        out[destination.row * launch.params.packs + pack] = sum;
    } else {
        partials[destination.slot * launch.params.packs + pack] = sum;
    }
}
