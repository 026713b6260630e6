// The definitions that every kernel starts with. No header is included, so that NVRTC alone can compile it.
//
// A kernel takes one struct, whose size the driver checks: a pointer per window,
// the number of its first workgroup, then the planner's parameters. Each field has 8 bytes, so
// positions are 64-bit. Counts that the planner keeps small are narrowed before any division.

using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

#define KERNEL_WITH_BOUNDS(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void NAME
#define KERNEL KERNEL_WITH_BOUNDS(GROUP)

// `word` holds the bits of an element of up to 4 bytes, and `dword` those of an 8-byte element.
using word = u32;
using dword = u64;

// N elements that move in one load or store. The planner has proved their alignment.
template <typename T, int N> struct alignas(sizeof(T) * N) Pack {
    T items[N];
};
