//! What the library's own tests and the API tests share.

use std::{fmt::Display, io::Write};

/// `found`, or `None` with a note that `what` is skipped. Fails if `LOCKSTRIDE_REQUIRE` lists `what`.
pub fn optional<T>(what: &str, found: Result<T, impl Display>) -> Option<T> {
    let required = std::env::var("LOCKSTRIDE_REQUIRE").is_ok_and(|list| list.split(',').any(|name| name == what));
    found
        .map_err(|why| {
            assert!(!required, "{what} is required, and absent: {why}");
            // Written directly, because the test harness hides what a passing test prints.
            std::io::stderr().write_all(format!("SKIPPED, no {what}: {why}\n").as_bytes()).unwrap();
        })
        .ok()
}

/// SplitMix64, so that every run sees the same inputs.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    /// Of either sign and of mixed size, so that a change in the order of a sum changes its bits.
    pub fn real(&mut self) -> f64 {
        (self.bits() as i64 as f64) / 2f64.powi(54 + self.below(12) as i32)
    }
}
