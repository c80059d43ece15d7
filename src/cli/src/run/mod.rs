//! `cudatrace run`: starts a program with the shim in it, and ends as the program ended.

mod diagnosis;
mod environment;
mod executable;
mod flags;
mod job;
mod milestones;
mod output;
mod recording;
mod signals;
mod strays;
mod supervise;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, io};

use cudatrace_trace::settings::{Format, var};

use self::diagnosis::Seen;
pub use self::flags::Flags;
use self::job::Job;
use self::milestones::{MilestoneFile, Milestones};
use self::output::Output;
use self::recording::Recording;
use self::signals::Signals;
use self::strays::Watch;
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
    let preload = Preload::new()?;
    let output = Output::choose(flags, usual, &job)?;
    let signals = Signals::block();
    let milestone_file = MilestoneFile::create(output.folder());

    let mut command = Command::new(program);
    command.args(arguments).env(var::RUN, &job.run);
    if usual == Usual::Recording {
        command.env_remove(var::FORMAT);
    }
    command.envs(flags.variables());
    command.envs(output.pattern.iter().map(|path| (var::OUTPUT, path)));
    command.envs(milestone_file.iter().map(|file| (var::MILESTONES, file.path())));
    environment::add_shim(&mut command, &preload.path);
    signals.restore_in(&mut command);
    let child = match command.spawn() {
        Ok(child) => child.id().cast_signed(),
        Err(error) => return Ok(cannot_start(program, &error)),
    };
    let mut watch = Watch::new();
    let status = supervise::until_exit(child, &signals, || watch.look());
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    let code = code.map_or(OWN_FAILURE, |code| code as u8);

    let milestones = milestone_file.and_then(MilestoneFile::read);
    let pids = milestones.as_ref().map(Milestones::cuda_users);
    let pattern = output.pattern.as_deref().filter(|_| output.format == Format::Binary);
    let recording = pattern.map(|pattern| Recording::find(pattern, &job, pids.as_ref()));
    let recording = recording.filter(|recording| !recording.is_empty());
    if let Some(recording) = &recording {
        recording.finish(&job, code, &signals);
    } else if let (Usual::Recording, Format::Text | Format::Jsonl, Some(path)) = (usual, output.format, &output.named) {
        eprintln!("cudatrace: the log went to {}", path.display());
    }
    if let Some(milestones) = &milestones {
        let inherited_filter = env::var(var::KERNEL).ok();
        let seen = Seen {
            command: &flags.command,
            kernel_filter: flags.kernel.as_deref().or(inherited_filter.as_deref()),
            milestones,
            strays: &watch.finish(),
            lacks_recording: pattern.is_some() && recording.is_none(),
        };
        for line in seen.explain() {
            eprintln!("cudatrace: {line}");
        }
    }
    Ok(code)
}

fn cannot_start(program: &OsStr, error: &io::Error) -> u8 {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    // The kernel gives the same error for a file that is there, but whose interpreter is not.
    let cause = match executable::locate(program).filter(|_| is_missing) {
        Some(file) => {
            let interpreter = executable::interpreter(&file).map(|path| format!(" {path:?}"));
            format!("its interpreter{} does not exist", interpreter.unwrap_or_default())
        }
        None if is_missing && Path::new(".").join(program).is_file() => {
            format!("it is not on PATH; the one in this folder is ./{}", program.display())
        }
        None => error.to_string(),
    };
    eprintln!("cudatrace: cannot run {}: {cause}", program.display());
    if is_missing { NOT_FOUND } else { CANNOT_START }
}
