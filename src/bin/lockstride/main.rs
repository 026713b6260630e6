//! The `lockstride` command.

mod command;

fn main() -> std::process::ExitCode {
    // SAFETY: no other thread has started.
    unsafe { command::run(std::env::args_os()) }.into()
}
