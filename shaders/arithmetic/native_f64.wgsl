// The device's own f64 arithmetic, hidden from its compiler as in `native_f32.wgsl`.

fn hidden_f64(bits: dword) -> f64 { return bitcast<f64>(u64(bits.x) | (u64(bits.y) << 32u) | zero_u64()); }

fn words_of_f64(bits: u64) -> dword { return vec2(u32(bits), u32(bits >> 32u)); }
fn zero_u64() -> u64 { return u64(launch.zero) | (u64(launch.zero) << 32u); }

fn native_add_f64(a: dword, b: dword) -> dword {
    return words_of_f64(bitcast<u64>(hidden_f64(a) + hidden_f64(b)) | zero_u64());
}
fn native_mul_f64(a: dword, b: dword) -> dword {
    return words_of_f64(bitcast<u64>(hidden_f64(a) * hidden_f64(b)) | zero_u64());
}
