// The arithmetic of `Number`, where that is an integer. See `number_float.wgsl`.

alias Number = ${number};

fn plus(a: Number, b: Number) -> Number { return add_${dtype}(a, b); }
fn times(a: Number, b: Number) -> Number { return mul_${dtype}(a, b); }

fn screened(x: Number, is_fused: bool) -> Number { return x; }
fn needs_redoing(sum: Number) -> bool { return false; }
const EMPTY_RANGE = vec2(0u);
fn widened(range: vec2<u32>, x: Number) -> vec2<u32> { return range; }
fn is_unsafe(range: vec2<u32>) -> bool { return false; }
fn quick_plus(a: Number, b: Number) -> Number { return plus(a, b); }
fn quick_times(a: Number, b: Number) -> Number { return times(a, b); }
fn quick_plus_times(sum: Number, a: Number, b: Number) -> Number { return plus(sum, times(a, b)); }
