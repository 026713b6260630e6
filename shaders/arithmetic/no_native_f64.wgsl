// Takes the place of `native_f64.wgsl` where the device has no f64, or the kernel does not compute in it.

fn native_add_f64(a: dword, b: dword) -> dword { return soft_add_f64(a, b); }
fn native_mul_f64(a: dword, b: dword) -> dword { return soft_mul_f64(a, b); }
