//! Where the trace goes, checked before the program starts.

use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, ensure};
use cudatrace_trace::settings::{Format, anchor_path, expand_path, var};
use rustix::fs::Access;

use super::flags::Flags;
use super::job::Job;

/// What is written where the flags do not say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DefaultOutput {
    LiveLog,
    Recording,
}

pub struct Output {
    /// As the user would type it. `None` is stderr.
    pub named: Option<PathBuf>,
    /// For the shim: absolute, and still with its `%p`, `%h` and `%r`.
    pub pattern: Option<PathBuf>,
    pub format: Format,
    /// A recording's folder that we made, so that `show --follow` has something to wait on.
    made: Option<PathBuf>,
}

impl Drop for Output {
    /// This removes only an empty folder: a program that never used CUDA leaves nothing.
    fn drop(&mut self) {
        let _ = self.made.as_ref().map(fs::remove_dir);
    }
}

impl Output {
    pub fn choose(flags: &Flags, default: DefaultOutput, job: &Job) -> anyhow::Result<Self> {
        // A variable left over from a live log must not turn `record` into one.
        let suits = |format| default == DefaultOutput::LiveLog || format == Format::Binary;
        let inherited_format = env::var(var::FORMAT).ok();
        let inherited_format = inherited_format.and_then(|text| Format::parse(&text).ok());
        let inherited_path = env::var_os(var::OUTPUT)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .filter(|path| suits(inherited_format.unwrap_or_else(|| Format::of_path(path))));
        let named = flags.output.clone().or(inherited_path);
        let format = (flags.format.as_deref().map(Format::parse).transpose()?)
            .or(inherited_format.filter(|&format| suits(format)))
            .or(named.as_deref().map(Format::of_path))
            .unwrap_or(match default {
                DefaultOutput::LiveLog => Format::Text,
                DefaultOutput::Recording => Format::Binary,
            });
        ensure!(
            flags.keep.is_none() || format == Format::Binary,
            "--keep trims a recording, and this trace would be a log; use `record`, with a folder for -o"
        );
        let needs_name = default == DefaultOutput::Recording || format == Format::Binary;
        let named = named.or_else(|| needs_name.then(|| fresh_name(job, format)));
        let pattern = named.as_deref().map(|path| {
            prepare(path, format, job).with_context(|| format!("cannot write the trace to {}", path.display()))
        });
        let mut output = Self { pattern: pattern.transpose()?, named, format, made: None };
        // Another rank's shim may be about to use a shared folder, so that is never ours to remove.
        let is_made = |folder: &&Path| DirBuilder::new().mode(0o700).create(folder).is_ok();
        output.made = output.folder().filter(is_made).filter(|_| !job.is_shared).map(Path::to_owned);
        Ok(output)
    }

    /// The recording's folder, where all processes have the same.
    pub fn folder(&self) -> Option<&Path> {
        let pattern = self.pattern.as_deref().filter(|_| self.format == Format::Binary);
        pattern.filter(|pattern| !pattern.as_os_str().as_bytes().contains(&b'%'))
    }
}

fn fresh_name(job: &Job, format: Format) -> PathBuf {
    let extension = match format {
        Format::Text => ".log",
        Format::Jsonl => ".jsonl",
        Format::Binary => "",
    };
    let first = PathBuf::from(format!("{}{extension}", job.output_name));
    match &job.spare_name {
        Some(spare) if first.exists() => format!("{spare}{extension}").into(),
        _ => first,
    }
}

/// Makes the path absolute, and finds out now what the shim would find out hours into a job.
fn prepare(path: &Path, format: Format, job: &Job) -> anyhow::Result<PathBuf> {
    if path.as_os_str() == "-" {
        ensure!(format != Format::Binary, "a recording is a folder");
        return Ok(path.to_owned());
    }
    let pattern = if path.is_absolute() { path.to_owned() } else { anchor_path(path, &env::current_dir()?) };
    let example = expand_path(&pattern, std::process::id(), &job.host, job.rank);
    match (fs::metadata(&example), format) {
        (Ok(found), Format::Binary) => {
            ensure!(found.is_dir(), "a recording is a folder, and this is a file; a log's name ends in .log or .jsonl");
            tempfile::tempfile_in(&example).map_err(without_path)?;
        }
        (Ok(found), _) => {
            ensure!(!found.is_dir(), "a log is a file, and this is a folder");
            // Opening it would end the input of whoever reads a named pipe.
            rustix::fs::access(&example, Access::WRITE_OK)?;
        }
        (Err(error), _) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        // The shim creates what is missing, and only once the program uses CUDA.
        (Err(_), _) => {
            let existing = example.ancestors().find(|folder| folder.exists());
            tempfile::tempfile_in(existing.unwrap_or(Path::new("/"))).map_err(without_path)?;
        }
    }
    Ok(pattern)
}

/// The name of the file that was tried would only confuse.
fn without_path(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(_) => error,
        None => error.kind().into(),
    }
}
