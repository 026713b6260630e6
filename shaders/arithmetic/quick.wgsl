// The float steps of the maths functions. Operands and results are normal or 0, so a guarded device needs no guard. The
// implementation is chosen by text substitution, since SwiftShader is slow to compile even a branch that is never
// taken.

fn quickadd_f32(a: word, b: word) -> word { return ${single}_add_f32(a, b); }
fn quickmul_f32(a: word, b: word) -> word { return ${single}_mul_f32(a, b); }
fn quickadd_f64(a: dword, b: dword) -> dword { return ${double}_add_f64(a, b); }
fn quickmul_f64(a: dword, b: dword) -> dword { return ${double}_mul_f64(a, b); }
fn quickdiv_f64(a: dword, b: dword) -> dword { return div_f64(a, b); }

fn quickdiv_f32(a: word, b: word) -> word {
    var result = select(corrected_div_f32(a, b), (a ^ b) & SIGN, is_zero_f32(a));
    if f32_trust == trust_integer {
        result = f64_to_f32(div_f64(f32_to_f64(a), f32_to_f64(b)));
    }
    return result;
}
