// The operands and loops of `copy` and `transpose`.

// One loop, and what a step along it adds to each position, in units.
struct Step {
    size: u32,
    dst: u32,
    src: u32,
    // The index within the innermost loop.
    inner: u32,
}

@group(0) @binding(1) var<storage, read_write> dst: array<Unit>;
@group(0) @binding(2) var<storage, read> src: array<Unit>;

// The (dst, src, inner) positions that `number` stands for in the loops from `first` outwards.
fn locate(number: u32, first: u32) -> vec3<u32> {
    var at = vec3(launch.params.dst, launch.params.src, 0u);
    var rest = number;
    for (var axis = first; axis < launch.params.rank; axis++) {
        let step = launch.params.steps[axis];
        var index = rest;
        // Division is slow, and the outermost loop needs none.
        if axis + 1u < launch.params.rank {
            rest /= step.size;
            index -= rest * step.size;
        }
        at += index * vec3(step.dst, step.src, step.inner);
    }
    return at;
}
