// A dense product at some entries only. 2^shift neighbouring threads take the lanes of one entry's sum, so their loads
// coalesce, and then one thread adds the lanes. The second and third outer loops step along the rows of the factors.

@group(0) @binding(LISTS + 1u) var<storage, read> left_rows: array<u32>;
@group(0) @binding(LISTS + 2u) var<storage, read> right_rows: array<u32>;

var<workgroup> lanes: array<Number, CELLS + CELLS / 32u>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let shift = shift_of();
    let first = (launch.first_group + group.x) * (CELLS >> shift);
    let entries = min(CELLS >> shift, launch.params.items - first);
    let depth = launch.params.terms;
    var total = Number();
    for (var chunk = 0u; chunk < depth; chunk += CHUNK) {
        for (var cell = thread; cell < (entries << shift); cell += GROUP) {
            let entry = first + (cell >> shift);
            let rows = advance(advance(start(), strides_of(OUTER, 1u), left_rows[entry]), strides_of(OUTER, 2u), right_rows[entry]);
            var sum = Number();
            for (var k = chunk + (cell & ((1u << shift) - 1u)); k < min(chunk + CHUNK, depth); k += LANES) {
                sum = plus(sum, evaluate(advance(rows, strides_of(INNER, 0u), k))[0]);
            }
            lanes[padded(cell)] = sum;
        }
        workgroupBarrier();
        var sum = Number();
        for (var lane = 0u; thread < entries && lane < (1u << shift); lane++) {
            sum = plus(sum, lanes[padded((thread << shift) + lane)]);
        }
        total = plus(total, sum);
        workgroupBarrier();
    }
    if thread < entries {
        store(advance(start(), strides_of(OUTER, 0u), first + thread), Results(finish(total)));
    }
}
