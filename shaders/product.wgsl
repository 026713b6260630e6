// The operands of `sparse_columns` and `sparse_stream`.

struct Params {
    pieces: u32,
    // Pieces in one workgroup, and workgroups across the packs of one piece.
    per_group: u32,
    tiles: u32,
    // Packs of columns in a row of the result.
    packs: u32,
    // Whether any row has several pieces. If not, `targets` is absent.
    split: u32,
    // Rows in one batch.
    rows: u32,
    // The dense operand's layout, in packs.
    start: u32,
    batch_stride: u32,
    row_stride: u32,
    pack_stride: u32,
}

@group(0) @binding(5) var<storage, read> columns: array<u32>;
@group(0) @binding(6) var<storage, read> values: array<Number>;
@group(0) @binding(7) var<storage, read> dense: array<Unit>;

fn target_of(piece: u32) -> Target {
    if launch.params.split == 0u {
        return Target(piece, FINAL);
    }
    return targets[piece];
}

// Where `pack` lies in the first dense row of `batch`.
fn origin_of(batch: u32, pack: u32) -> u32 {
    return launch.params.start + batch * launch.params.batch_stride + pack * launch.params.pack_stride;
}
