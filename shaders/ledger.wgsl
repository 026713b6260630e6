// Ends a compute pass, and records that it ran. `ledger.rs` keeps the same account on the host.

struct Ledger {
    sum: u32,
    stamp: u32,
}

@group(0) @binding(0) var<uniform> serial: vec4<u32>;
@group(0) @binding(1) var<storage, read_write> ledger: Ledger;

@compute @workgroup_size(1)
fn main() {
    ledger.sum += serial.x + ledger.stamp;
    ledger.stamp = 0u;
}
