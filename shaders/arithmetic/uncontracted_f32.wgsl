// One term of a dense product with no barrier. It is exact only once `backends/wgpu/spirv.rs` has decorated both operations.

fn uncontracted_f32(sum: word, a: word, b: word) -> word {
    return bitcast<u32>(bitcast<f32>(sum) + bitcast<f32>(a) * bitcast<f32>(b));
}
