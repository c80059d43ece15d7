//! What `run` and `record` share: starts a program with the shim in it, and ends as the program ended.

mod diagnosis;
mod environment;
mod executable;
mod flags;
mod job;
mod milestones;
mod output;
mod recording;
mod signals;
mod untraced;
mod wait;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, io};

use cudatrace_trace::event::CommandEnd;
use cudatrace_trace::settings::{Format, var};

use self::diagnosis::Diagnosis;
pub use self::flags::Flags;
use self::job::Job;
use self::milestones::{MilestoneFile, Milestones};
pub use self::output::DefaultOutput;
use self::output::Output;
use self::recording::Recording;
use self::signals::Signals;
use self::untraced::Watch;
use crate::exit::{CANNOT_START, NOT_FOUND, OWN_FAILURE};
use crate::shim::Preload;
use crate::system::now_unix_ns;

pub fn trace(flags: &Flags, default: DefaultOutput) -> ExitCode {
    ExitCode::from(try_trace(flags, default).unwrap_or_else(|error| {
        eprintln!("cudatrace: {error:#}");
        OWN_FAILURE
    }))
}

fn try_trace(flags: &Flags, default: DefaultOutput) -> anyhow::Result<u8> {
    let (program, arguments) = flags.command.split_first().expect("clap requires CMD");
    let job = Job::new(program);
    let preload = Preload::new()?;
    let output = Output::choose(flags, default, &job)?;
    let signals = Signals::block();
    let milestone_file = MilestoneFile::create(output.folder());

    let mut command = Command::new(program);
    command.args(arguments).env(var::RUN, &job.run);
    if default == DefaultOutput::Recording {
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
    let status = wait::until_exit(child, &signals, || watch.look());
    let end = CommandEnd { exit_code: status.code(), signal: status.signal(), unix_ns: now_unix_ns() };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    let code = code.map_or(OWN_FAILURE, |code| code as u8);

    let milestones = milestone_file.and_then(MilestoneFile::read);
    let pids = milestones.as_ref().map(Milestones::cuda_users);
    let pattern = output.pattern.as_deref().filter(|_| output.format == Format::Binary);
    let recording = pattern.map(|pattern| Recording::find(pattern, &job, pids.as_ref()));
    let recording = recording.filter(|recording| !recording.is_empty());
    if let Some(recording) = &recording {
        recording.finish(&job, end, code, &signals);
    } else if let (DefaultOutput::Recording, Format::Text | Format::Jsonl, Some(path)) =
        (default, output.format, &output.named)
    {
        eprintln!("cudatrace: the log went to {}", path.display());
    }
    if let Some(milestones) = &milestones {
        let inherited_filter = env::var(var::KERNEL).ok();
        let diagnosis = Diagnosis {
            command: &flags.command,
            kernel_filter: flags.kernel.as_deref().or(inherited_filter.as_deref()),
            milestones,
            untraced: &watch.finish(),
            lacks_recording: pattern.is_some() && recording.is_none(),
        };
        for line in diagnosis.explain() {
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
