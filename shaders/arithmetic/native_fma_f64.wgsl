// The device's own f64 `fma`, as in `native_fma_f32.wgsl`.

fn nativefma_f64(a: dword, b: dword, c: dword) -> dword {
    return words_of_f64(bitcast<u64>(fma(hidden_f64(a), hidden_f64(b), hidden_f64(c))) | zero_u64());
}
