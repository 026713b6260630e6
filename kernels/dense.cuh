// The loop nest and the operand loads and stores that all of the library's kernels use. `Params`, `Cursor` and the
// names of flags and scalars are generated from `src/plan/gpu/params.rs`. `term`, `evaluate` and `finish` come from the
// op's scalar programs.

FUNCTION word scalar_word(const Params& params, u32 at) { return params.scalars[at][0]; }
FUNCTION dword scalar_dword(const Params& params, u32 at) {
    return constant_dword(params.scalars[at][0], params.scalars[at][1]);
}

// A kernel's own scalar arguments, which follow the scalars of its programs.
FUNCTION dword argument(const Params& params, u32 at) { return scalar_dword(params, ARGUMENTS + at); }

// The logarithm of a size, which the flags hold.
FUNCTION u32 shift_of(const Params& params) { return u32(params.flags) >> SHIFT_AT; }

FUNCTION u32 group_number(const Params& params) { return u32(params.first_group) + blockIdx.x; }

// An index into shared memory, with a gap after every 32 cells so that runs of equal length do not share one bank.
FUNCTION u32 padded(u32 at) { return at + at / 32; }

FUNCTION Cursor advance(Cursor at, const Cursor& strides, u32 times) {
#pragma unroll
    for (int place = 0; place < 8; place++) at.places[place] += strides.places[place] * times;
    return at;
}

// Advances a cursor to iteration `number` of the loops from FIRST outwards.
template <int LOOPS, int FIRST = 0> FUNCTION Cursor locate(const Params& params, Cursor at, u32 number) {
    const Loops& loops = params.loops[LOOPS];
    // Unrolled, because a run-time index would copy the parameters to local memory.
#pragma unroll
    for (int axis = FIRST; axis < 7; axis++) {
        // Division is slow, and the outermost loop needs none.
        if (axis + 1 >= int(params.ranks[LOOPS])) return advance(at, loops.strides[axis], number);
        u32 beyond = number / u32(loops.sizes[axis]);
        at = advance(at, loops.strides[axis], number - beyond * u32(loops.sizes[axis]));
        number = beyond;
    }
    return advance(at, loops.strides[7], number);
}

// A thread's WIDTH elements, which lie along the first of the PACKED_LOOPS.
template <typename T> struct Lanes {
    T items[WIDTH];
    FUNCTION T operator[](int lane) const { return items[lane]; }
};

using Terms = Lanes<Term>;
using Results = Lanes<Result>;

template <int PLACE> FUNCTION i64 position(const Params& params, const Cursor& at, u32 lane) {
    return at.places[PLACE] + lane * params.loops[PACKED_LOOPS].strides[0].places[PLACE];
}

// The types that hold an element of SIZE bytes in memory and in a register.
template <int SIZE> struct Sized { using Stored = word; using Bits = word; };
template <> struct Sized<1> { using Stored = unsigned char; using Bits = word; };
template <> struct Sized<2> { using Stored = unsigned short; using Bits = word; };
template <> struct Sized<8> { using Stored = dword; using Bits = dword; };

// Loads and stores an operand: as one unit of whole words if it is packed, and otherwise element by element.
template <int PLACE, int WINDOW, int SIZE, bool PACKED> struct Operand {
    using Stored = typename Sized<SIZE>::Stored;
    using Bits = typename Sized<SIZE>::Bits;
    enum { PER_WORD = sizeof(Bits) / SIZE };
    using Unit = Pack<Bits, PACKED ? WIDTH / PER_WORD : 1>;

    static FUNCTION const Stored* address(const Params& params, const Cursor& at) {
        return (const Stored*)params.windows[WINDOW] + at.places[PLACE];
    }

    static FUNCTION Lanes<Bits> load(const Params& params, const Cursor& at) {
        const Stored* window = (const Stored*)params.windows[WINDOW];
        Unit unit = {};
        if constexpr (PACKED) unit = *(const Unit*)(window + at.places[PLACE]);
        Lanes<Bits> values;
#pragma unroll
        for (u32 lane = 0; lane < WIDTH; lane++) {
            if constexpr (PACKED) values.items[lane] = Stored(unit.items[lane / PER_WORD] >> (lane % PER_WORD * SIZE * 8));
            else values.items[lane] = window[position<PLACE>(params, at, lane)];
        }
        return values;
    }

    static FUNCTION void store(const Params& params, const Cursor& at, Lanes<Bits> values) {
        Stored* window = (Stored*)params.windows[WINDOW];
        Unit unit = {};
#pragma unroll
        for (u32 lane = 0; lane < RESULTS; lane++) {
            if constexpr (PACKED) unit.items[lane / PER_WORD] |= values[lane] << (lane % PER_WORD * SIZE * 8);
            else window[position<PLACE>(params, at, lane)] = Stored(values[lane]);
        }
        if constexpr (PACKED) *(Unit*)(window + at.places[PLACE]) = unit;
    }
};

// A source that has no buffer: each element's value is its position.
template <int PLACE> struct Position {
    static FUNCTION Lanes<dword> load(const Params& params, const Cursor& at) {
        Lanes<dword> values;
#pragma unroll
        for (u32 lane = 0; lane < WIDTH; lane++) {
            values.items[lane] = scalar_dword(params, FIRST_POSITION) + position<PLACE>(params, at, lane);
        }
        return values;
    }
};
