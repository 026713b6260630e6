// Any strided copy. A thread finds its place once, then moves up to RUN units of the innermost loop.

struct Params {
    threads: u32,
    rank: u32,
    dst: u32,
    src: u32,
    // The innermost loop's size, and the step between one thread's units.
    run: Step,
    steps: array<Step, 8>,
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let thread = (launch.first_group + group.x) * GROUP + lane;
    if thread >= launch.params.threads {
        return;
    }
    let run = launch.params.run;
    var at = locate(thread, 0u);
    for (var moved = 0u; moved < RUN; moved++) {
        if at.z >= run.size {
            break;
        }
        dst[at.x] = src[at.y];
        at += vec3(run.dst, run.src, run.inner);
    }
}
