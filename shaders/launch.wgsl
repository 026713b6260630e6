// What every kernel is told about its launch. `src/plan/gpu/params.rs` describes the `Params`.
//
// Positions are u32 and wrap, so a negative stride is its two's complement.

struct Launch {
    first_group: u32,
    // The run-time zero: always 0, which the driver's compiler cannot know. See `arithmetic/native_f32.wgsl`.
    zero: u32,
    @align(16) params: Params,
}

@group(0) @binding(0) var<uniform> launch: Launch;

// Hides a loop's bound from the compiler, so that the loop is not unrolled. Unrolling a long loop doubles the time that
// Mesa takes to compile.
fn rolled(bound: u32) -> u32 { return bound | launch.zero; }
