// The device's own f32 `fma`, hidden from its compiler as in `native_f32.wgsl`. WGSL lets it round twice.

fn nativefma_f32(a: word, b: word, c: word) -> word {
    return bitcast<u32>(fma(hidden_f32(a), hidden_f32(b), hidden_f32(c))) | launch.zero;
}
