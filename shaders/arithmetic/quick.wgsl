// Float steps whose operands and result are known to be normal or 0, so that a guarded device needs no guard.
// The choice of code is made in the text, since SwiftShader pays for a branch that is never taken.

fn quickadd_$float(a: $bits, b: $bits) -> $bits { return $how_add_$float(a, b); }
fn quickmul_$float(a: $bits, b: $bits) -> $bits { return $how_mul_$float(a, b); }
