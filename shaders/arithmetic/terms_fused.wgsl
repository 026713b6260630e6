// How a fused dense product adds a term: with one rounding. The device's own `fma` does that if it passed the
// self-test.

fn screened_factor(x: Number) -> Number { return screened(x, true); }
fn quick_add_term(sum: Number, a: Number, b: Number) -> Number { return ${fma}_${dtype}(a, b, sum); }
fn add_term(sum: Number, a: Number, b: Number) -> Number { return soft_fma_${dtype}(a, b, sum); }
