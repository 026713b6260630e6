// What the sparse kernels share: which piece and pack of columns a thread takes, and where its sum goes.
// A piece has at most BLOCK * BLOCK terms, which keeps every loop far below lavapipe's limit.

const FINAL = 0xffffffffu;

alias Unit = Unit$unit;

struct Params {
    // The pieces of this launch.
    first: u32,
    end: u32,
    // Pieces in one workgroup, and workgroups across the packs of one piece.
    per_group: u32,
    tiles: u32,
    // Packs of columns in a row of the result.
    packs: u32,
    // Whether any row has several pieces. If not, `targets` is absent.
    split: u32,
    // Rows in one batch.
    rows: u32,
    // What the windows start with: a piece, a term, and a pack of the result and of the partial sums.
    piece_base: u32,
    term_base: u32,
    out_base: u32,
    partial_base: u32,
    // The layout of the dense operand, or of the partial sums to merge, in packs.
    start: u32,
    batch_stride: u32,
    row_stride: u32,
    pack_stride: u32,
}

struct Target {
    row: u32,
    slot: u32,
}

@group(0) @binding(1) var<storage, read_write> out: array<Unit>;
@group(0) @binding(2) var<storage, read_write> partials: array<Unit>;
@group(0) @binding(3) var<storage, read> starts: array<u32>;
@group(0) @binding(4) var<storage, read> targets: array<Target>;

// A piece's first term, counted from the window's.
fn start_of(piece: u32) -> u32 { return starts[piece - launch.params.piece_base] - launch.params.term_base; }

fn target_of(piece: u32) -> Target {
    if launch.params.split == 0u {
        return Target(piece, FINAL);
    }
    return targets[piece - launch.params.piece_base];
}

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
    let piece = params.first + number / params.tiles * params.per_group + lane / lanes;
    let pack = number % params.tiles * lanes + lane % lanes;
    return Place(piece, pack, lane / lanes < params.per_group && piece < params.end && pack < params.packs);
}

fn store(destination: Target, pack: u32, sum: Unit) {
    if destination.slot == FINAL {
        out[destination.row * launch.params.packs + pack - launch.params.out_base] = sum;
    } else {
        partials[destination.slot * launch.params.packs + pack - launch.params.partial_base] = sum;
    }
}
