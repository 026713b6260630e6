//! The `lockstride` command. The Python package compiles this module too.

mod bench;
mod conform;
mod devices;
mod flags;
mod html;
mod merge;
mod run;
mod table;

use std::{
    ffi::OsString,
    io::{self, Write},
};

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "lockstride", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List each backend's devices, or what it needs
    Devices,
    /// Run the cases in a file and print one JSON line for each
    ///
    /// Exits with 0 if no case gave an error, 1 if some did, and 2 if the file or the device could not be opened.
    Run(run::Args),
    /// Check that every device gives the reference's bits
    ///
    /// Exits with 0 if all that ran did, 1 on any difference, and 2 if nothing could be checked or compared, if a
    /// required device checked nothing, or if a file could not be read or written.
    Conform(Box<conform::Args>),
    /// Time one list of workloads on a device
    ///
    /// Exits with 0 if every result was right, 1 if one was wrong or a workload failed, and 2 if the device could not
    /// be opened or timed, or a file could not be read or written.
    Bench(Box<bench::Args>),
}

type Fatal = Box<dyn std::error::Error>;

/// Runs the command, and gives its exit status. The first argument is the program's name.
///
/// # Safety
/// No other thread is using the environment.
pub unsafe fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: the caller's promise. Mesa's layer for choosing a display's GPU would print complaints.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("lockstride=warn")).init();
    let out = &mut io::stdout().lock();
    let outcome = match Cli::parse_from(arguments).command {
        Command::Devices => devices::print(out),
        Command::Conform(args) => conform::run(&args, out),
        Command::Bench(args) => bench::run(&args, out),
        Command::Run(args) => run::run(&args, out),
    };
    outcome.unwrap_or_else(|why| {
        // A broken pipe needs no message: a reader such as `head` has simply seen enough.
        if why.downcast_ref::<io::Error>().is_none_or(|why| why.kind() != io::ErrorKind::BrokenPipe) {
            let _ = writeln!(io::stderr(), "lockstride: {why}");
        }
        2
    })
}
