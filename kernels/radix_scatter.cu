// Moves one tile of a radix sort's keys to their places by one digit, keeping the order of equal digits. There are as many
// bins as threads.
//
// The tile is first sorted in shared memory, so that neighbouring threads then store neighbours.

enum { ENDS = LISTS, ORDER, MOVED };

// How shared memory is divided while the keys are ranked: a bit for each digit and thread, each digit's next place in the
// sorted tile, and how far from that its keys end up.
enum : u32 { WORDS = GROUP / 32, NEXT = WORDS * BINS, OFFSETS = NEXT + BINS, SCRATCH = OFFSETS + BINS };

// Keys of 8 bytes need more than the 128 registers that two blocks per multiprocessor would leave.
KERNEL_WITH_BOUNDS(GROUP, sizeof(In0::Bits) == 8 ? 1 : 2)(const Params params) {
    using Key = decltype(load_in0(params, params.start)[0]);
    __shared__ Key staging[EACH * GROUP];
    u32* cells = (u32*)staging;

    u32 thread = threadIdx.x, item = group_number(params), tiles = params.chunks, len, places[EACH], targets[EACH];
    Chunk tile = chunk_of(params, item);
    const Cursor& next = params.loops[INNER].strides[0];
    len = tile.end - tile.first;
    auto each = [&](auto visit) {
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) {
            if (turn * GROUP + thread < len) visit(turn, turn * GROUP + thread);
        }
    };
    Key keys[EACH] = {};
    each([&](u32 turn, u32 at) { keys[turn] = load_in0(params, advance(tile.at, next, tile.first + at))[0]; });

    const u32* ends = (const u32*)params.windows[ENDS] + u64(item) * BINS + thread;
    u32 in_earlier_tiles = tile.first > 0 ? *(ends - BINS) : 0, in_row = ends[u64(tiles - 1 - item % tiles) * BINS];
    u32 first_place = sum_before(*ends - in_earlier_tiles, cells + SCRATCH);
    cells[OFFSETS + thread] = sum_before(in_row, cells + SCRATCH) + in_earlier_tiles - first_place;
    cells[NEXT + thread] = first_place;
#pragma unroll
    for (u32 part = 0; part < WORDS; part++) cells[part * BINS + thread] = 0;
    __syncthreads();

    // Each turn ranks one key of every thread: it comes after those of earlier threads that have set its digit's bit.
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        if (turn * GROUP >= len) break;
        u32 digit = term(params, keys[turn]) % BINS, bit = 1 << thread % 32;
        if (turn * GROUP + thread < len) atomicAdd(&cells[thread / 32 * BINS + digit], bit);
        __syncthreads();
        places[turn] = cells[NEXT + digit] + __popc(cells[thread / 32 * BINS + digit] & (bit - 1));
#pragma unroll 1
        for (u32 part = 0; part < thread / 32; part++) places[turn] += __popc(cells[part * BINS + digit]);
        targets[turn] = places[turn] + cells[OFFSETS + digit];
        __syncthreads();
#pragma unroll
        for (u32 part = 0; part < WORDS; part++) cells[NEXT + thread] += __popc(cells[part * BINS + thread]), cells[part * BINS + thread] = 0;
        __syncthreads();
    }

    // Passes a value for each key through the sorted tile, to the thread that stores that key.
    auto exchange = [&](auto* through, auto give, auto take) {
        each([&](u32 turn, u32 at) { through[places[turn]] = give(turn, at); });
        __syncthreads();
        each([&](u32 turn, u32 at) { take(turn, through[at]); });
        __syncthreads();
    };
    const u32* order = (const u32*)params.windows[ORDER] + tile.at.places[0] + tile.first;
    exchange(cells, [&](u32 turn, u32) { return targets[turn]; }, [&](u32 turn, u32 target) { targets[turn] = target; });
    exchange(cells, [&](u32, u32 at) { return params.flags & CARRIED ? order[at] : tile.first + at; },
             [&](u32 turn, u32 index) { store(params, advance(tile.at, next, targets[turn]), {index}); });
    if (!(params.flags & MOVES_KEYS)) return;
    Key* moved = (Key*)params.windows[MOVED] + tile.at.places[0];
    exchange(staging, [&](u32 turn, u32) { return keys[turn]; }, [&](u32 turn, Key key) { moved[targets[turn]] = key; });
}
