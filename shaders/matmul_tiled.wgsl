// A dense product with one workgroup per tile, which stages DEPTH terms of both operands at a time.
// A thread's columns lie SIDE apart, so that neighbouring threads read and write neighbours.

const SIDE = TILE / PATCH;

var<workgroup> lefts: array<array<Number, TILE + 1u>, DEPTH>;
var<workgroup> rights: array<array<Number, TILE + 1u>, DEPTH>;

// Which term, and which row or column, a thread loads into shared memory. The choice makes the loads coalesce.
fn staged(at: u32, flag: u32) -> vec2<u32> {
    return select(vec2(at / TILE, at % TILE), vec2(at % DEPTH, at / DEPTH), (launch.params.flags & flag) != 0u);
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let square = square_of(launch.first_group + group.x, TILE);
    let top = thread / SIDE * PATCH;
    let columns = thread % SIDE + SIDE * vec4(0u, 1u, 2u, 3u);
    var sums = Patch();
    for (var first = square.first; first < square.end; first += BLOCK) {
        var block = Patch();
        for (var base = first; base < min(first + BLOCK, square.end); base += DEPTH) {
            // Past the last term both factors are 0, and adding +0 changes no sum.
            for (var at = thread; at < TILE * DEPTH; at += GROUP) {
                let a = staged(at, LEFT_ALONG_TERMS);
                let b = staged(at, RIGHT_ALONG_TERMS);
                let k = base + vec2(a.x, b.x);
                lefts[a.x][a.y] = select(Number(), screened_factor(left(square.at, square.row + a.y, min(k.x, square.end - 1u))), k.x < square.end);
                rights[b.x][b.y] = select(Number(), screened_factor(right(square.at, square.column + b.y, min(k.y, square.end - 1u))), k.y < square.end);
            }
            workgroupBarrier();
            for (var k = 0u; k < DEPTH; k++) {
                let b = Row(rights[k][columns.x], rights[k][columns.y], rights[k][columns.z], rights[k][columns.w]);
                for (var down = 0u; down < PATCH; down++) {
                    block[down] = quick_add_terms(block[down], lefts[k][top + down], b);
                }
            }
            workgroupBarrier();
        }
        for (var down = 0u; down < PATCH; down++) {
            sums[down] = quick_row_plus(sums[down], block[down]);
        }
    }
    store_patch(square, square.row + top, square.column + columns, sums);
}
