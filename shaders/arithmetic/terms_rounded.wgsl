// How a dense product adds a term: the product is rounded, and then the sum.

fn screened_factor(x: Number) -> Number { return screened(x, false); }
fn quick_add_term(sum: Number, a: Number, b: Number) -> Number { return ${term}(sum, a, b); }
fn add_term(sum: Number, a: Number, b: Number) -> Number { return plus(sum, times(a, b)); }
