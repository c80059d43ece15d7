//! `cudatrace run`: starts a program with the shim in it, and ends as the program ended.

mod environment;
mod flags;
mod job;
mod output;
mod signals;
mod supervise;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use cudatrace_trace::settings::var;

pub use self::flags::Flags;
use self::job::Job;
use self::output::Output;
use self::signals::Signals;
use crate::preload::Preload;

/// The exit codes of `env` and `timeout`, which leave the low ones to the program.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run a program and log its launches as they happen
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace run -- ./app
  cudatrace run --kernel gemm -o launches.jsonl -- python train.py

Without -o, the log is text on stderr.")]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
}

/// What is written where the flags do not say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usual {
    LiveLog,
    Recording,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(trace(&args.flags, Usual::LiveLog))
}

pub fn trace(flags: &Flags, usual: Usual) -> ExitCode {
    ExitCode::from(try_trace(flags, usual).unwrap_or_else(|error| {
        eprintln!("cudatrace: {error:#}");
        OWN_FAILURE
    }))
}

fn try_trace(flags: &Flags, usual: Usual) -> anyhow::Result<u8> {
    let (program, arguments) = flags.command.split_first().expect("clap requires CMD");
    let job = Job::new(program);
    let output = Output::choose(flags, usual, &job)?;
    let preload = Preload::new()?;
    let signals = Signals::block();

    let mut command = Command::new(program);
    command.args(arguments).env(var::RUN, &job.run);
    if usual == Usual::Recording {
        command.env_remove(var::FORMAT);
    }
    command.envs(flags.variables());
    command.envs(output.pattern.iter().map(|path| (var::OUTPUT, path)));
    environment::add_shim(&mut command, &preload.path);
    signals.restore_in(&mut command);
    let child = match command.spawn() {
        Ok(child) => child.id().cast_signed(),
        Err(error) => {
            eprintln!("cudatrace: cannot run {}: {error}", program.display());
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            return Ok(if is_missing { NOT_FOUND } else { CANNOT_START });
        }
    };
    let status = supervise::until_exit(child, &signals, || {});
    let by_signal = status.signal().map(|signal| 128 + signal);
    Ok(status
        .code()
        .or(by_signal)
        .map_or(OWN_FAILURE, |code| code as u8))
}
