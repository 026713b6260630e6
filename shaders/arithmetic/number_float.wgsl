// The arithmetic of `Number`, the dtype that a kernel sums in, where that is a float.

alias Number = ${number};

fn plus(a: Number, b: Number) -> Number { return add_${dtype}(a, b); }
fn times(a: Number, b: Number) -> Number { return mul_${dtype}(a, b); }

// A dense product uses each element many times, so on a guarded device it checks each element instead of each
// operation. An element that is out of range becomes NaN, and a sum that comes out NaN is recomputed exactly.

fn screened(x: Number, is_fused: bool) -> Number {
    return select(x, ~Number(), ${dtype}_trust == trust_guarded && !is_in_safe_range_${dtype}(x, is_fused));
}
fn needs_redoing(sum: Number) -> bool { return ${dtype}_trust == trust_guarded && is_nan_${dtype}(sum); }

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
