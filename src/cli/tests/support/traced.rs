//! Running a program under the shim and reading what it left.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::toolchain::forget_settings;
use super::{Finished, cudatrace, finish, shim, succeed};

/// What the shim is asked to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Jsonl,
    Recording,
    Text,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Jsonl, Self::Recording, Self::Text];
    /// The formats that fill [`Run::records`].
    pub const STRUCTURED: [Self; 2] = [Self::Jsonl, Self::Recording];

    fn file_name(self) -> &'static str {
        match self {
            Self::Jsonl => "trace.jsonl",
            Self::Recording => "trace",
            Self::Text => "trace.log",
        }
    }
}

/// A program to run with `LD_PRELOAD`, in a fresh folder.
#[derive(Clone)]
pub struct Traced {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    preload: Option<OsString>,
    format: Format,
    timeout: Duration,
}

impl Traced {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            program: program.as_ref().to_owned(),
            args: Vec::new(),
            env: Vec::new(),
            preload: None,
            format: Format::Jsonl,
            timeout: Duration::from_secs(60),
        }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Sets a variable. `CUDATRACE_OUTPUT` set here wins, and the trace is then the test's to read.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// The whole of `LD_PRELOAD`, in place of the release shim.
    pub fn preload(mut self, libraries: impl AsRef<OsStr>) -> Self {
        self.preload = Some(libraries.as_ref().to_owned());
        self
    }

    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs the program under the shim. How it ended is for the test to judge.
    pub fn run(&self) -> Run {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join(self.format.file_name());
        let mut command = self.command(&folder);
        command
            .env("LD_PRELOAD", self.preload.as_deref().unwrap_or_else(|| shim().as_os_str()))
            .env("CUDATRACE_OUTPUT", &trace)
            .envs(self.env.iter().cloned());
        let Finished { pid, status, stdout, stderr } = finish(&mut command, self.timeout);
        let log = match self.format {
            _ if !trace.exists() => String::new(),
            Format::Recording => succeed(cudatrace().args(["show", "--json"]).arg(&trace)),
            Format::Jsonl | Format::Text => fs::read_to_string(&trace).unwrap(),
        };
        let records = match self.format {
            Format::Text => Vec::new(),
            Format::Jsonl | Format::Recording => json_lines(&log),
        };
        Run { pid, status, stdout, stderr, log, records, trace, folder }
    }

    /// Runs the same program without the shim, for comparison.
    pub fn untraced(&self) -> Finished {
        let folder = tempfile::tempdir().unwrap();
        let mut command = self.command(&folder);
        finish(command.envs(self.env.iter().cloned()), self.timeout)
    }

    fn command(&self, folder: &TempDir) -> Command {
        let mut command = Command::new(&self.program);
        forget_settings(&mut command);
        command.args(&self.args).current_dir(folder);
        command
    }
}

/// A traced program that has ended, and its trace.
#[derive(Debug)]
pub struct Run {
    pub pid: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// The log as written, or a recording as `show --json` prints it. Empty if there is no trace.
    pub log: String,
    /// Empty for [`Format::Text`].
    pub records: Vec<Value>,
    /// Where the shim was told to write.
    pub trace: PathBuf,
    /// The program's working folder, which holds the trace and goes with this value.
    pub folder: TempDir,
}

impl Run {
    /// Fails the test unless the program exited with 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "the program ended with {}\n{}{}", self.status, self.stdout, self.stderr);
        self
    }

    pub fn of_type(&self, kind: &str) -> Vec<&Value> {
        let records = self.records.iter();
        records.filter(|record| record["type"] == kind).collect()
    }

    pub fn launches(&self) -> Vec<&Value> {
        self.of_type("launch")
    }
}

/// One value for each line; a line that is not JSON fails the test.
pub fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    text.lines().map(parse).collect()
}
