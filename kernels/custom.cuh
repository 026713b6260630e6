// The prelude of a user's kernel: its tensor accessors and its thread numbering. A launch covers a 3-D box of cells,
// where a cell is a whole block if the kernel has a workgroup shape, and otherwise one thread.

struct Params {
    // The tensors, and then the table that records out-of-range indices.
    void* windows[TENSORS + 1];
    i64 first_group;
    // The number of cells, the box's corner and its sides, then two fields for each scalar, then each tensor's fields.
    i64 fields[FIELDS];
};

// For each dtype: its type in memory, the type that a user's code sees, and the conversions to and from its bits.
#define DTYPE(NAME, STORED, VALUE, BITS, OF_BITS, TO_BITS)                     \
    struct Type_##NAME {                                                       \
        using Stored = STORED;                                                 \
        using Value = VALUE;                                                   \
        using Bits = BITS;                                                     \
        static FUNCTION Value of_bits(Bits x) { return OF_BITS; }              \
        static FUNCTION Bits to_bits(Value x) { return TO_BITS; }              \
    };

// `backends/cuda/custom.rs` writes such a line for each narrow number dtype.
DTYPE(bool, bool, bool, unsigned char, x != 0, x)
DTYPE(i32, i32, i32, word, x, x)
DTYPE(u32, u32, u32, word, x, x)
DTYPE(u64, u64, u64, dword, x, x)
DTYPE(i64, i64, i64, dword, x, x)
DTYPE(f32, float, float, word, value(x), canonical_f32(bits(x)))
DTYPE(f64, double, double, dword, value(x), canonical_f64(bits(x)))

// The same bits as another type, so that `data` and the accessors may be mixed.
template <typename To, typename From> FUNCTION To recast(From x) {
    union { From from; To to; } both = {x};
    return both.to;
}

template <typename Type> FUNCTION typename Type::Value scalar(const Params& params, u32 at) {
    return Type::of_bits(constant_dword(params.fields[at], params.fields[at + 1]));
}

// The accessor of tensor number TENSOR, whose fields start at FIRST. `Pointee` is const for an input.
template <typename Type, typename Pointee, u32 TENSOR, u32 FIRST, u32 RANK> class Accessor {
    const Params& params;

    // Unrolled, because a run-time index would copy the parameters to local memory.
    FUNCTION i64 of_dim(u32 first, u32 dim, i64 otherwise) const {
#pragma unroll
        for (u32 own = 0; own != RANK; own++) otherwise = dim == own ? params.fields[first + own] : otherwise;
        return otherwise;
    }

    FUNCTION void note(u32 slot, i64 index) const {
        if (!REPORTS) return;
        u32* faults = (u32*)params.windows[TENSORS] + 2 * (TENSOR * FAULT_SLOTS + slot);
        atomicMax(faults, 1u);
        atomicMax(faults + 1, index < -(1ll << 31) || index >> 32 > 0 ? ~0u : u32(index));
    }

    // Turns the first RANK indices into an offset from the first element. If one is out of range, it returns false.
    FUNCTION bool find(const i64* index, i64& offset) const {
        offset = 0;
#pragma unroll
        for (u32 dim = 0; dim != RANK; dim++) {
            if (u64(index[dim]) >= size(dim)) return note(dim, index[dim]), false;
            offset += index[dim] * stride(dim);
        }
        return true;
    }

    FUNCTION typename Type::Value load(bool is_inside, i64 offset) const {
        return Type::of_bits(is_inside ? recast<typename Type::Bits>(data[offset]) : 0);
    }

    template <typename... Types> static FUNCTION constexpr bool are_integers() {
        u32 dim = 0;
        return ((dim++ >= RANK || Types(0.5) == 0) && ...);
    }

    template <typename Last> static FUNCTION typename Type::Value last(Last x) { return x; }
    template <typename First, typename... Rest> static FUNCTION typename Type::Value last(First, Rest... rest) {
        return last(rest...);
    }

public:
    Pointee* const data;

    FUNCTION Accessor(const Params& params)
        : params(params), data((Pointee*)params.windows[TENSOR] + params.fields[FIRST]) {}

    FUNCTION u32 size(u32 dim) const { return of_dim(FIRST + PLACEMENT_FIELDS, dim, 1); }
    FUNCTION i64 stride(u32 dim) const { return of_dim(FIRST + PLACEMENT_FIELDS + RANK, dim, 0); }

    template <typename... Index> FUNCTION typename Type::Value get(Index... index) const {
        static_assert(sizeof...(index) == RANK, "get takes one index for each dimension");
        static_assert(are_integers<Index...>(), "an index must be an integer");
        i64 indices[] = {i64(index)..., 0}, offset;
        bool is_inside = find(indices, offset);
        return load(is_inside, offset);
    }

    FUNCTION typename Type::Value at(i64 offset) const {
        bool is_inside = u64(params.fields[FIRST] + offset - params.fields[FIRST + 1]) < u64(params.fields[FIRST + 2]);
        if (!is_inside) note(FAULT_SLOTS - 1, max(min(offset, (1ll << 31) - 1), -(1ll << 31)));
        return load(is_inside, offset);
    }

    template <typename... Arguments> FUNCTION void set(Arguments... arguments) const {
        static_assert(sizeof...(arguments) == RANK + 1, "set takes one index for each dimension, and a value");
        static_assert(are_integers<Arguments...>(), "an index must be an integer");
        i64 indices[] = {i64(arguments)...}, offset;
        if (find(indices, offset)) data[offset] = recast<typename Type::Stored>(Type::to_bits(last(arguments...)));
    }
};

FUNCTION uint3 unravel(u32 number, u32 rows, u32 columns) {
    return {number / columns / rows, number / columns % rows, number % columns};
}

// Calls `body` with this thread's global index, its index within its cell, and the cell's index.
template <typename Body> FUNCTION void each_thread(const Params& params, Body body) {
    constexpr u32 CELL = CELL_X * CELL_Y * CELL_Z;
    u32 number = (u32(params.first_group) + blockIdx.x) * (THREADS / CELL) + threadIdx.x / CELL;
    if (CELL < THREADS && number >= u32(params.fields[0])) return;
    uint3 cell = unravel(number, params.fields[5], params.fields[6]), within = unravel(threadIdx.x % CELL, CELL_Y, CELL_Z);
    cell = {cell.x + u32(params.fields[1]), cell.y + u32(params.fields[2]), cell.z + u32(params.fields[3])};
    body(uint3{cell.x * CELL_X + within.x, cell.y * CELL_Y + within.y, cell.z * CELL_Z + within.z}, within, cell);
}

// Macros have no namespace, so remove those that could clash with names in the user's code.
#undef KERNEL
#undef KERNEL_WITH_BOUNDS
#undef BITS
#undef INTEGER
#undef FLOAT
