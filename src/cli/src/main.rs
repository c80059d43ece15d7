//! The `cudatrace` command. Each verb is a module with its `Args` and its `run`.

mod inspect;
mod progress;
mod reading;
mod show;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// A wrong call or unreadable input.
const BAD_INPUT: u8 = 2;

/// strace for CUDA: logs every kernel launch of a program that nobody rebuilt
#[derive(Debug, Parser)]
#[command(name = "cudatrace", version)]
enum Verb {
    Show(show::Args),
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    let result = match Verb::parse() {
        Verb::Show(args) => show::run(args),
        Verb::Inspect(args) => inspect::run(args),
    };
    result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("cudatrace: {error:#}");
        ExitCode::from(BAD_INPUT)
    })
}

/// Whoever read the output, such as `head`, has had enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
