#![cfg_attr(feature = "link", no_main)]

#[cfg(not(feature = "link"))]
use lockstride_fuzz::main;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| lockstride_fuzz::check("x.mtx", bytes));
