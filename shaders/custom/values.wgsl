// The types that a user's code sees for each dtype, and their conversions. A name that starts with `public_` is given
// to that code without the prefix, and every other name is hidden from it.

// WGSL's own 64-bit types are missing on many devices. These are structs, so that no operator applies to them by
// mistake.
struct public_I64 { bits: vec2<u32> }
struct public_F64 { bits: vec2<u32> }

// `backends/wgpu/custom.rs` writes the same three declarations for each narrow number dtype.
alias Value_bool = bool;
alias Value_i32 = i32;
alias Value_u32 = u32;
alias Value_i64 = public_I64;
alias Value_u64 = public_I64;
alias Value_f32 = f32;
alias Value_f64 = public_F64;

fn value_bool(x: word) -> bool { return x != 0u; }
fn value_i32(x: word) -> i32 { return bitcast<i32>(x); }
fn value_u32(x: word) -> u32 { return x; }
fn value_u64(x: dword) -> Value_u64 { return Value_u64(x); }
fn value_i64(x: dword) -> Value_i64 { return Value_i64(x); }
fn value_f32(x: word) -> f32 { return bitcast<f32>(x); }
fn value_f64(x: dword) -> Value_f64 { return Value_f64(x); }

fn bits_i32(x: i32) -> word { return bitcast<u32>(x); }
fn bits_i64(x: Value_i64) -> dword { return x.bits; }
// The run-time zero stops the compiler from constant-folding a helper's arithmetic on a literal, which could change
// bits.
fn bits_f32(x: f32) -> word { return bitcast<u32>(x) | launch.zero; }
fn bits_f64(x: Value_f64) -> dword { return x.bits; }

fn stored_bool(x: bool) -> word { return u32(x); }
fn stored_i32(x: i32) -> word { return bits_i32(x); }
fn stored_u32(x: u32) -> word { return x; }
fn stored_u64(x: Value_u64) -> dword { return x.bits; }
fn stored_i64(x: Value_i64) -> dword { return x.bits; }
fn stored_f32(x: f32) -> word { return canonical_f32(bits_f32(x)); }
fn stored_f64(x: Value_f64) -> dword { return canonical_f64(x.bits); }
