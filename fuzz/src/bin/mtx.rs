#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| lockstride_fuzz::check("x.mtx", bytes));
