// The entry point that runs a user's body. A launch covers a 3-D box of cells, where a cell is a whole workgroup if the
// kernel has a workgroup shape, and otherwise one thread.

// The number of cells, the box's corner and its sides, then two fields for each scalar, then each tensor's fields.
struct Params {
    fields: array<vec4<u32>, (FIELDS + 3u) / 4u>,
}

@group(0) @binding(TENSORS + 1u) var<storage, read_write> faults: array<atomic<u32>>;

fn field(at: u32) -> u32 { return launch.params.fields[at / 4u][at % 4u]; }
fn scalar_word(at: u32) -> word { return field(at); }
fn scalar_dword(at: u32) -> dword { return vec2(field(at), field(at + 1u)); }

// An access to a tensor. If it is out of range, `slot` is its entry in the table of faults, and `index` the bad index.
struct Access {
    position: u32,
    slot: u32,
    index: u32,
}

const INSIDE = FAULT_SLOTS;

// Adds one dimension's index to an access. The first dimension is added last, so that its fault is the one that is
// kept.
fn indexed(so_far: Access, first: u32, rank: u32, dim: u32, index: u32) -> Access {
    let is_outside = index >= field(first + PLACEMENT_FIELDS + dim);
    let position = so_far.position + index * field(first + PLACEMENT_FIELDS + rank + dim);
    return Access(position, select(so_far.slot, dim, is_outside), select(so_far.index, index, is_outside));
}

fn displaced(first: u32, offset: i32) -> Access {
    let position = field(first) + bitcast<u32>(offset);
    let is_outside = position - field(first + 1u) >= field(first + 2u);
    return Access(position, select(INSIDE, FAULT_SLOTS - 1u, is_outside), bitcast<u32>(offset));
}

fn is_allowed(tensor: u32, wanted: Access) -> bool {
    if REPORTS == 1u && wanted.slot != INSIDE {
        atomicMax(&faults[2u * (tensor * FAULT_SLOTS + wanted.slot)], 1u);
        atomicMax(&faults[2u * (tensor * FAULT_SLOTS + wanted.slot) + 1u], wanted.index);
    }
    return wanted.slot == INSIDE;
}

fn unravel(number: u32, sides: vec3<u32>) -> vec3<u32> {
    return vec3(number / sides.z / sides.y, number / sides.z % sides.y, number % sides.z);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    const shape = vec3(CELL_X, CELL_Y, CELL_Z);
    // With workgroups there is no condition, so that the body's barriers are in uniform control flow.
    let number = ${number};
    if ${is_wanted} {
        let cell = vec3(field(1u), field(2u), field(3u)) + unravel(number, vec3(field(4u), field(5u), field(6u)));
        let within = unravel(lane % (CELL_X * CELL_Y * CELL_Z), shape);
        lockstride_body(cell * shape + within, within, cell${scalars});
    }
    // Detects Mesa's limit on loop iterations: once a driver has cut a loop short, no later loop repeats.
    if HAS_FAULTS == 1u {
        var passes = 0u;
        for (var turn = 0u; turn < rolled(2u); turn++) {
            passes = 3u * passes + rolled(1u);
        }
        if passes != 4u {
            atomicMax(&faults[CUT_SHORT], 1u);
        }
    }
}
