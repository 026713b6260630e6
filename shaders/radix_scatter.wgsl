// Moves one tile of a radix sort's keys to their places by one digit, keeping the order of equal digits. There are as many
// bins as threads.
//
// The tile is first sorted in shared memory, so that neighbouring threads then store neighbours.

@group(0) @binding(LISTS + 1u) var<storage, read> ends: array<u32>;
@group(0) @binding(LISTS + 2u) var<storage, read> order: array<u32>;
@group(0) @binding(LISTS + 3u) var<storage, read_write> moved: array<${key}>;

// How the cells are divided while the keys are ranked: a bit for each digit and thread, each digit's next place in the
// sorted tile, and how far from that its keys end up.
const WORDS = GROUP / 32u;
const NEXT = WORDS * BINS;
const OFFSETS = NEXT + BINS;
const SCRATCH = OFFSETS + BINS;

var<workgroup> cells: array<atomic<u32>, EACH * GROUP>;

fn cell(at: u32) -> u32 { return atomicLoad(&cells[at]); }
fn put(at: u32, value: u32) { atomicStore(&cells[at], value); }

// One word for each of a thread's keys.
alias Words = array<u32, EACH>;

// Passes a word for each key through the sorted tile, to the thread that stores that key.
fn exchange(words: ptr<function, Words>, places: ptr<function, Words>, len: u32, thread: u32) {
    for (var at = thread; at < len; at += GROUP) {
        put((*places)[at / GROUP], (*words)[at / GROUP]);
    }
    workgroupBarrier();
    for (var at = thread; at < len; at += GROUP) {
        (*words)[at / GROUP] = cell(at);
    }
    workgroupBarrier();
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let item = launch.first_group + group.x;
    let tile = chunk_of(item);
    let next = strides_of(INNER, 0u);
    let len = tile.end - tile.first;
    let row = position(tile.at, 0u, 0u);
    var places: Words;
    var targets: Words;
    var indices: Words;
    var lows: Words;
    var highs: Words;
    for (var at = thread; at < len; at += GROUP) {
        let key = placed_${key}(load_in0(advance(tile.at, next, tile.first + at))[0], 0u, 4u);
        lows[at / GROUP] = key.x;
        highs[at / GROUP] = key.y;
        indices[at / GROUP] = tile.first + at;
        if has(CARRIED) {
            indices[at / GROUP] = order[row + tile.first + at];
        }
    }

    var in_earlier_tiles = 0u;
    if tile.first > 0u {
        in_earlier_tiles = ends[(item - 1u) * BINS + thread];
    }
    let in_row = ends[((item / launch.params.chunks + 1u) * launch.params.chunks - 1u) * BINS + thread];
    let first_place = sum_before(ends[item * BINS + thread] - in_earlier_tiles, thread);
    put(OFFSETS + thread, sum_before(in_row, thread) + in_earlier_tiles - first_place);
    put(NEXT + thread, first_place);
    for (var part = 0u; part < WORDS; part++) {
        put(part * BINS + thread, 0u);
    }
    workgroupBarrier();

    // Each turn ranks one key of every thread: it comes after those of earlier threads that have set its digit's bit.
    for (var turn = 0u; turn * GROUP < len; turn++) {
        let digit = term(extract_${key}(vec4(lows[turn], highs[turn], 0u, 0u), 0u, 4u)) % BINS;
        let bit = 1u << (thread % 32u);
        if turn * GROUP + thread < len {
            atomicAdd(&cells[thread / 32u * BINS + digit], bit);
        }
        workgroupBarrier();
        var place = cell(NEXT + digit) + countOneBits(cell(thread / 32u * BINS + digit) & (bit - 1u));
        for (var part = 0u; part < thread / 32u; part++) {
            place += countOneBits(cell(part * BINS + digit));
        }
        places[turn] = place;
        targets[turn] = place + cell(OFFSETS + digit);
        workgroupBarrier();
        var ranked = cell(NEXT + thread);
        for (var part = 0u; part < WORDS; part++) {
            ranked += countOneBits(atomicExchange(&cells[part * BINS + thread], 0u));
        }
        put(NEXT + thread, ranked);
        workgroupBarrier();
    }

    exchange(&targets, &places, len, thread);
    exchange(&indices, &places, len, thread);
    if has(MOVES_KEYS) {
        exchange(&lows, &places, len, thread);
        if placed_${key}(~${key}(), 0u, 4u).y != 0u {
            exchange(&highs, &places, len, thread);
        }
    }
    for (var turn = 0u; turn * GROUP + thread < len; turn++) {
        store(advance(tile.at, next, targets[turn]), Results(indices[turn]));
        if has(MOVES_KEYS) {
            moved[row + targets[turn]] = extract_${key}(vec4(lows[turn], highs[turn], 0u, 0u), 0u, 4u);
        }
    }
}
