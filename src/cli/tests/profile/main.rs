//! `report` and `export`, on recordings of jobs whose every time is known.

#[path = "../support/mod.rs"]
mod support;

mod causes;
mod copies;
mod exports;
mod job;
mod origins;
mod page;
mod recorded;
mod script;
mod steps;
mod table;
mod verdict;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use job::Job;
use support::{Finished, cudatrace_without_shim, finish, kit, repo, succeed};

/// A name that would steer a terminal, end a script, run in a spreadsheet and split a line.
const AWKWARD: &str = "=1+1,\"q\"\n\x1b[2J</script><img src=x onerror=\"document.title='ran'\"><!--";

/// A recording folder, with room beside it for results.
struct Recording(TempDir);

impl Recording {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Of one process that runs `work` and exits.
    fn of(work: impl FnOnce(&mut Job)) -> Self {
        let recording = Self::empty();
        recording.add(None, work);
        recording
    }

    fn add(&self, rank: Option<u32>, work: impl FnOnce(&mut Job)) {
        let mut job = Job::new(&self.path("trace"), rank);
        work(&mut job);
        job.finish();
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, verb: &str, flags: &[&str]) -> Command {
        let mut command = cudatrace_without_shim();
        command.current_dir(&self.0).env_remove("COLUMNS").args([verb, "trace"]).args(flags);
        command
    }

    fn run(&self, verb: &str, flags: &[&str]) -> Finished {
        finish(&mut self.command(verb, flags), Duration::from_secs(300))
    }

    fn report(&self, flags: &[&str]) -> String {
        succeed(&mut self.command("report", flags))
    }

    fn json(&self, flags: &[&str]) -> Value {
        serde_json::from_str(&self.report(&[flags, &["--json"]].concat())).unwrap()
    }

    fn export(&self, format: &str, name: &str) -> std::path::PathBuf {
        succeed(&mut self.command("export", &["--to", format, "-o", name]));
        self.path(name)
    }
}

/// What a script of `readers/` makes of `path`.
fn read_back(script: &str, path: &Path, more: &[&str]) -> Value {
    let script = repo().join("src/cli/tests/profile/readers").join(script);
    let mut python = Command::new(kit("python").join("bin/python"));
    let output = succeed(python.arg("-B").arg(script).arg(path).args(more));
    serde_json::from_str(output.lines().last().unwrap()).unwrap()
}

/// The values of one field in an array of objects.
fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
