// The operands of `sparse_columns` and `sparse_stream`.

@group(0) @binding(5) var<storage, read> columns: array<u32>;
@group(0) @binding(6) var<storage, read> values: array<Number>;
@group(0) @binding(7) var<storage, read> dense: array<Unit>;

// Where `pack` lies in the first dense row of `batch`.
fn origin_of(batch: u32, pack: u32) -> u32 {
    return launch.params.start + batch * launch.params.batch_stride + pack * launch.params.pack_stride;
}
