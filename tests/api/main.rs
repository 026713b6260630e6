//! Tests of the public API and the command. Most run once on the first device of each backend.

mod arithmetic;
mod casts;
mod cli;
#[path = "../common.rs"]
mod common;
mod copies;
mod errors;
mod expressions;
mod files;
mod matmul;
mod products;
mod random;
mod reductions;
mod sparse;
mod support;
mod threads;
mod writes;

use libtest_mimic::{Arguments, Trial};
use lockstride::{Backend, Device};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;
type Test = (&'static str, fn(&Device) -> Outcome);

/// Lists test functions under their paths.
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        pub const TESTS: &[crate::Test] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),+];
    };
}
use tests;

fn main() {
    env_logger::init();
    let everywhere = [
        arithmetic::TESTS,
        casts::TESTS,
        expressions::TESTS,
        matmul::TESTS,
        random::TESTS,
        reductions::TESTS,
        writes::TESTS,
        cli::TESTS,
        copies::TESTS,
        errors::TESTS,
        products::TESTS,
        sparse::TESTS,
        threads::TESTS,
    ]
    .concat();
    let mut trials = Vec::new();
    for &backend in Backend::ALL {
        let device = common::optional(&backend.to_string(), Device::new(backend));
        let host_only = if backend == Backend::Cpu { files::TESTS } else { &[] };
        for &(name, test) in everywhere.iter().chain(host_only) {
            let (device, absent) = (device.clone(), device.is_none());
            let run = move || Ok(test(&device.ok_or("there is no such device")?)?);
            trials.push(Trial::test(name.replacen("api", &backend.to_string(), 1), run).with_ignored_flag(absent));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
