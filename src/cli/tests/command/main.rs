//! The verbs `run`, `record`, `lib`, `show`, `top` and `completions`, and what all verbs share.

#[path = "../support/mod.rs"]
mod support;

mod brought;
mod conventions;
mod empty;
mod follow;
mod launchers;
mod long;
mod preload;
mod record;
mod run;
mod running;
mod show;
mod signals;
mod starting;
mod surroundings;
mod top;

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use support::{Build, Finished, finish};

const TIMEOUT: Duration = Duration::from_secs(120);

fn done(command: &mut Command) -> Finished {
    finish(command, TIMEOUT)
}

/// `cudatrace ARGS` in `folder`.
fn cudatrace_in(folder: impl AsRef<Path>, args: &[&str]) -> Command {
    let mut command = support::cudatrace();
    command.current_dir(folder).args(args);
    command
}

/// `command`, with its variables and folder, as the last arguments of `wrapper`.
fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    outer
}

/// Launches saxpy as many times as its argument says.
fn saxpy() -> PathBuf {
    Build::on_driver("hazards/saxpy.c").output("saxpy")
}

/// Launches saxpy as many times as each line of its input says.
fn paced() -> PathBuf {
    Build::on_driver("command/paced.c").output("paced")
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let name = |name: &OsStr| name.to_str().unwrap().to_owned();
    let mut names: Vec<_> = entries.map(|entry| name(&entry.unwrap().file_name())).collect();
    names.sort();
    names
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Written past the test harness, which would hide it.
fn say_skipped(test: &str, reason: &str) {
    let line = format!("SKIPPED {test}: {reason}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Containers often forbid namespaces, and nothing can be installed to change that.
fn can_unshare(test: &str, wrapper: &[&str]) -> bool {
    let tried = done(&mut wrapped(wrapper, &Command::new("true")));
    if !tried.status.success() {
        say_skipped(test, tried.stderr.trim());
    }
    tried.status.success()
}
