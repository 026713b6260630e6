// The arithmetic of `Number`, the dtype that a kernel sums in, where that is a float.

alias Number = ${number};

fn plus(a: Number, b: Number) -> Number { return add_${dtype}(a, b); }
fn times(a: Number, b: Number) -> Number { return mul_${dtype}(a, b); }

// A dense product uses each element many times, so on a guarded device it checks each element instead of each
// operation. An element that is out of range becomes NaN, and a sum that comes out NaN is recomputed exactly.

fn screened(x: Number, is_fused: bool) -> Number {
    return select(x, ~Number(), ${dtype}_trust == trust_guarded && !is_in_safe_range_${dtype}(x, is_fused)) | Number(launch.zero);
}
fn needs_redoing(sum: Number) -> bool { return ${dtype}_trust == trust_guarded && is_nan_${dtype}(sum); }

// A sparse product uses each element once, so it only keeps the least and the greatest `size` of them. That is the top of the
// magnitude, and subtracting 1 from it takes 0 out of the least.
const EMPTY_RANGE = vec2(0xffffffffu, 0u);

fn widened(range: vec2<u32>, x: Number) -> vec2<u32> { return vec2(min(range.x, size_${dtype}(x) - 1u), max(range.y, size_${dtype}(x))); }
fn is_unsafe(range: vec2<u32>) -> bool {
    return ${dtype}_trust == trust_guarded && (range.x < safe_sizes_${dtype}.x || range.y >= safe_sizes_${dtype}.y);
}

fn quick_plus(a: Number, b: Number) -> Number {
    if ${dtype}_trust == trust_integer {
        return soft_add_${dtype}(a, b);
    }
    return native_add_${dtype}(a, b);
}

fn quick_times(a: Number, b: Number) -> Number {
    if ${dtype}_trust == trust_integer {
        return soft_mul_${dtype}(a, b);
    }
    return native_mul_${dtype}(a, b);
}

fn quick_plus_times(sum: Number, a: Number, b: Number) -> Number {
    if ${dtype}_trust == trust_integer {
        return soft_add_${dtype}(sum, soft_mul_${dtype}(a, b));
    }
    return native_add_term_${dtype}(sum, a, b);
}
