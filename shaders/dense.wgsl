// The loop nest that all of the library's kernels use. `Params` and the names of flags and scalars are generated from
// `src/plan/gpu/params.rs`. `term`, `evaluate` and `finish` come from the op's scalar programs, and `load_in0` and
// `store` from `operand/`.

// A position or a stride for each operand: the destination, six sources, and an extra one.
struct Cursor {
    low: vec4<u32>,
    high: vec4<u32>,
}

alias Terms = array<${term}, WIDTH>;
alias Result = ${result};
alias Results = array<Result, WIDTH>;

fn scalar_dword(at: u32) -> dword { return extract_dword(launch.params.scalars[at / 2u], at % 2u, 8u); }
fn scalar_word(at: u32) -> word { return scalar_dword(at).x; }

// A kernel's own scalar arguments, which follow the scalars of its programs.
fn argument(at: u32) -> u32 { return scalar_word(ARGUMENTS + at); }

fn has(flag: u32) -> bool { return (launch.params.flags & flag) != 0u; }

// The logarithm of a size, which the flags hold.
fn shift_of() -> u32 { return launch.params.flags >> SHIFT_AT; }

// An index into shared memory, with a gap after every 32 cells so that runs of equal length do not share one bank.
fn padded(at: u32) -> u32 { return at + at / 32u; }

// Loads a cursor from the parameters, but only the places that this kernel uses. Mesa is slow to compile each load,
// even of a word that goes unused.
fn cursor(at: u32) -> Cursor {
    let words = &launch.params.table[at];
    return ${cursor};
}

fn start() -> Cursor { return cursor(START_ROW); }
// How far each operand moves from one chunk to the next, in addition to stepping over the terms.
fn per_chunk() -> Cursor { return cursor(STEP_ROW); }
fn size_of(loops: u32, axis: u32) -> u32 {
    return launch.params.table[LOOPS_ROW + ROWS_PER_LOOPS * loops][axis / 4u][axis % 4u];
}
fn strides_of(loops: u32, axis: u32) -> Cursor { return cursor(LOOPS_ROW + 1u + ROWS_PER_LOOPS * loops + axis); }

fn advance(at: Cursor, strides: Cursor, times: u32) -> Cursor {
    return Cursor(at.low + strides.low * times, at.high + strides.high * times);
}

// An operand's position for one of a thread's WIDTH elements, which lie along the first of the PACKED_LOOPS.
fn position(at: Cursor, place: u32, lane: u32) -> u32 {
    var own = at;
    // Skip the load if there is one lane: SwiftShader does not see that it is 0, and is slow to compile each load.
    if WIDTH > 1u {
        own = advance(at, strides_of(PACKED_LOOPS, 0u), lane);
    }
    return select(own.low, own.high, place >= 4u)[place % 4u];
}

// Advances a cursor to iteration `number` of the loops from `first` outwards.
fn locate(origin: Cursor, loops: u32, first: u32, number: u32) -> Cursor {
    let last = launch.params.ranks[loops] - 1u;
    var at = origin;
    var rest = number;
    // Division is slow, and the outermost loop needs none.
    for (var axis = first; axis < last; axis++) {
        let size = size_of(loops, axis);
        let beyond = rest / size;
        at = advance(at, strides_of(loops, axis), rest - beyond * size);
        rest = beyond;
    }
    return advance(at, strides_of(loops, last), rest);
}
