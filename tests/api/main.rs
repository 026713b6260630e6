//! Tests of the public API and the command. Most run once on the first device of each backend.

mod arithmetic;
mod bench;
mod casts;
mod cli;
#[path = "../common.rs"]
mod common;
mod conformance;
mod copies;
mod copy_scopes;
mod custom;
mod deferred;
mod distributed;
mod errors;
mod exact;
mod expressions;
mod faults;
mod files;
mod functions;
mod generate;
mod gradients;
mod graphs;
mod indexing;
mod interop;
mod large;
mod matmul;
mod memory;
#[cfg(feature = "ndarray")]
mod ndarrays;
mod networks;
mod printing;
#[cfg(unix)]
mod process;
mod products;
mod profile;
mod random;
mod reductions;
mod replay;
mod selection;
mod shorthands;
mod sparse;
mod sparse_algebra;
mod support;
mod threads;
mod traffic;
mod training;
mod transfers;
mod writes;

use std::process::Command;

use libtest_mimic::{Arguments, Failed, Trial};
use lockstride::{Backend, Device};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;
type Test = (&'static str, fn(&Device) -> Outcome);

/// Lists test functions under their paths.
macro_rules! listed {
    ($($test:ident),+ $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($test)), $test)),+]
    };
}

/// Defines a module's `TESTS`.
macro_rules! tests {
    ($($test:tt)+) => {
        pub const TESTS: &[crate::Test] = crate::listed![$($test)+];
    };
}
use {listed, tests};

fn main() {
    env_logger::init();
    #[cfg(unix)]
    process::perturb_if_asked();
    let everywhere = [
        arithmetic::TESTS,
        casts::TESTS,
        expressions::TESTS,
        matmul::TESTS,
        random::TESTS,
        reductions::TESTS,
        writes::TESTS,
        cli::TESTS,
        bench::TESTS,
        conformance::TESTS,
        copies::TESTS,
        copy_scopes::TESTS,
        transfers::TESTS,
        errors::TESTS,
        files::TESTS,
        products::TESTS,
        sparse::TESTS,
        sparse_algebra::TESTS,
        indexing::TESTS,
        functions::TESTS,
        generate::TESTS,
        gradients::TESTS,
        training::TESTS,
        graphs::TESTS,
        networks::TESTS,
        selection::TESTS,
        threads::TESTS,
        custom::TESTS,
        profile::TESTS,
        shorthands::TESTS,
        deferred::TESTS,
        distributed::TESTS,
        interop::TESTS,
        replay::TESTS,
        replay::fusion::TESTS,
        replay::jobs::TESTS,
        #[cfg(feature = "ndarray")]
        ndarrays::TESTS,
    ]
    .concat();
    let (arguments, mut trials) = (Arguments::from_args(), Vec::new());
    for &backend in Backend::ALL {
        // Opening a device takes a while, so a process for one test leaves the others closed.
        if arguments.exact && arguments.filter.as_ref().is_some_and(|test| !test.starts_with(&backend.to_string())) {
            continue;
        }
        let absent = common::optional(&backend.to_string(), Device::new(backend)).is_none();
        if !arguments.exact || arguments.filter.as_ref().is_none_or(|test| test.contains("::matrix::")) {
            trials.extend(conformance::matrix(backend, absent, &arguments));
        }
        let own = match backend {
            Backend::Cpu => [
                files::archives::TESTS,
                files::mtx::TESTS,
                files::npy::TESTS,
                files::robustness::TESTS,
                files::scipy::TESTS,
                printing::TESTS,
                distributed::ON_THE_CPU,
                distributed::faults::TESTS,
                if std::env::var_os("LOCKSTRIDE_DEEP").is_some() { distributed::faults::DEEP } else { &[] },
                distributed::files::TESTS,
                distributed::traffic::TESTS,
                custom::ON_THE_CPU,
                conformance::COMMAND,
                bench::ON_THE_CPU,
                cli::ON_THE_CPU,
                copies::ON_THE_CPU,
                replay::ON_THE_CPU,
                gradients::ON_THE_CPU,
                training::ON_THE_CPU,
                interop::ON_THE_CPU,
                interop::WITH_ADDRESSES,
            ]
            .concat(),
            Backend::Wgpu => [
                large::TESTS,
                #[cfg(feature = "wgpu-31")]
                interop::wgpu::TESTS,
            ]
            .concat(),
            _ => [
                traffic::TESTS,
                interop::WITH_ADDRESSES,
                #[cfg(feature = "cuda")]
                interop::cuda::TESTS,
            ]
            .concat(),
        };
        let alone_in_a_process = [
            memory::TESTS,
            files::memory::TESTS,
            gradients::memory::TESTS,
            #[cfg(unix)]
            process::TESTS,
            #[cfg(unix)]
            match backend {
                Backend::Cpu => process::ON_THE_CPU,
                Backend::Wgpu => process::ON_WGPU,
                _ => &[],
            },
            match backend {
                Backend::Cpu => faults::ON_THE_CPU,
                Backend::Cuda => faults::ON_CUDA,
                _ => &[],
            },
        ]
        .concat();
        for (tests, needs_a_process) in [(&everywhere, false), (&own, false), (&alone_in_a_process, true)] {
            for &(name, test) in tests {
                let name = name.replacen("api", &backend.to_string(), 1);
                let trial = match needs_a_process && !arguments.exact {
                    true => Trial::test(name.clone(), move || alone(&name)),
                    false => Trial::test(name, move || Ok(test(&Device::new(backend)?)?)),
                };
                trials.push(trial.with_ignored_flag(absent));
            }
        }
    }
    libtest_mimic::run(&arguments, trials).exit();
}

fn alone(test: &str) -> Result<(), Failed> {
    let done = Command::new(std::env::current_exe()?).args(["--exact", test]).output()?;
    let output = String::from_utf8([done.stdout, done.stderr].concat())?;
    if done.status.success() && output.contains(" 1 passed") { Ok(()) } else { Err(output.into()) }
}
