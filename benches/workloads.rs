//! `cargo bench` is `lockstride bench`. Flags after `--` go to it.

use std::process::{Command, ExitCode};

fn main() -> std::io::Result<ExitCode> {
    // Cargo adds `--bench`, and `cargo test --all-targets` does not.
    let (ours, flags): (Vec<_>, Vec<_>) = std::env::args_os().skip(1).partition(|flag| flag == "--bench");
    let quick = ["--small", "--check-only"].into_iter().filter(|_| ours.is_empty());
    let status = Command::new(env!("CARGO_BIN_EXE_lockstride")).arg("bench").args(quick).args(flags).status()?;
    Ok(ExitCode::from(status.code().unwrap_or(2) as u8))
}
