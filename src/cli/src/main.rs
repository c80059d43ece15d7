//! The `cudatrace` command. Each verb is a module with its `Args` and its `run`.

/// Replaces the standard macro in every module, since that panics when stderr is a closed pipe.
macro_rules! eprintln {
    ($($message:tt)*) => {{
        let _ = std::io::Write::write_fmt(
            &mut std::io::stderr(),
            // In one write, so that the lines of ranks which share a terminal stay whole.
            format_args!("{}", format!($($message)*) + "\n"),
        );
    }};
}

mod check;
mod completions;
mod console;
mod diff;
mod exit;
mod export;
mod extract;
mod follow;
mod inspect;
mod memory;
mod postmortem;
mod preload;
mod progress;
mod question;
mod reading;
mod record;
mod report;
mod rerun;
mod run;
mod shim;
mod show;
mod snapshots;
mod supervisor;
mod system;
mod top;
mod values;
mod why;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// strace for CUDA: logs every kernel launch of a program that nobody rebuilt
#[derive(Debug, Parser)]
#[command(name = "cudatrace", version)]
#[command(after_help = "Examples:
  cudatrace run -- ./app
  cudatrace record -o trace -- python train.py
  cudatrace report trace")]
enum Verb {
    Run(run::Args),
    Record(record::Args),
    Show(show::Args),
    Top(top::Args),
    Report(report::Args),
    Diff(diff::Args),
    Why(why::Args),
    Check(check::Args),
    Memory(memory::Args),
    Export(export::Args),
    Inspect(inspect::Args),
    Rerun(rerun::Args),
    Extract(extract::Args),
    Lib(preload::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let verb = match parse(&Vec::from_iter(std::env::args_os())) {
        Ok(verb) => verb,
        Err(error) => return refuse(&error),
    };
    let result = match verb {
        Verb::Run(args) => run::run(args),
        Verb::Record(args) => record::run(args),
        Verb::Export(args) => export::run(args),
        Verb::Report(args) => report::run(args),
        Verb::Show(args) => show::run(args),
        Verb::Top(args) => top::run(args),
        Verb::Diff(args) => diff::run(args),
        Verb::Why(args) => why::run(args),
        Verb::Check(args) => check::run(args),
        Verb::Memory(args) => memory::run(args),
        Verb::Inspect(args) => inspect::run(args),
        Verb::Rerun(args) => rerun::run(args),
        Verb::Extract(args) => extract::run(args),
        Verb::Lib(args) => preload::run(args),
        Verb::Completions(args) => completions::run(args, Verb::command()),
    };
    result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("cudatrace: {error:#}");
        ExitCode::from(exit::BAD_INPUT)
    })
}

fn parse(argv: &[OsString]) -> Result<Verb, clap::Error> {
    let verb = Verb::try_parse_from(argv)?;
    match &verb {
        Verb::Run(run::Args { flags }) | Verb::Record(record::Args { flags }) => {
            flags.with_value_joined(argv).map_or(Ok(verb), Verb::try_parse_from)
        }
        _ => Ok(verb),
    }
}

/// Prints help or a usage error. Under `run` and `record`, 2 could be taken for the program's code.
fn refuse(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    match std::env::args_os().nth(1) {
        _ if !error.use_stderr() => ExitCode::SUCCESS,
        Some(verb) if verb == "run" || verb == "record" => ExitCode::from(exit::OWN_FAILURE),
        _ => ExitCode::from(exit::BAD_INPUT),
    }
}

/// Whoever read the output, such as `head`, has had enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
