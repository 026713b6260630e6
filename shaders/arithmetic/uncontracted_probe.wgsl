
// The self-test reaches that term in place of the device's `fma`.
fn nativefma_f32(a: word, b: word, c: word) -> word { return uncontracted_f32(c, a, b); }
