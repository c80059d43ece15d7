//! Jobs of `test-programs/command/obedient.c`, recorded into one folder.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use super::terminal::Terminal;
use crate::cudatrace_in;
use crate::running::Running;
use crate::support::{Build, json_lines, shim, succeed, without_settings};

pub fn obedient() -> PathBuf {
    Build::on_driver("command/obedient.c").output("obedient")
}

pub struct Job(pub TempDir);

impl Job {
    pub fn new() -> Self {
        let folder = tempdir().unwrap();
        std::fs::create_dir(folder.path().join("trace")).unwrap();
        Self(folder)
    }

    /// A program under the bare shim, so that nothing adds to its file.
    pub fn preloaded(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = without_settings(program);
        command.current_dir(&self.0).env("LD_PRELOAD", shim()).env("CUDATRACE_OUTPUT", "trace");
        command.env("CUDATRACE_RUN", "job");
        command
    }

    pub fn rank(&self, rank: u32, settings: &[(&str, &str)]) -> Rank {
        Rank::start(self.preloaded(obedient()).env("RANK", rank.to_string()).envs(settings.iter().copied()))
    }

    /// The program as `record`'s command.
    pub fn recorded(&self) -> Rank {
        Rank::start(cudatrace_in(&self.0, &["record", "-o", "trace"]).arg(obedient()))
    }

    pub fn top(&self, flags: &[&str]) -> Command {
        let mut command = cudatrace_in(&self.0, &["top", "trace"]);
        command.args(flags).env_remove("COLUMNS");
        command
    }

    /// The window is long, so that a slow machine loses no launch from it.
    pub fn watch(&self) -> Terminal {
        Terminal::start(&self.top(&["--interval", "50ms", "--window", "1h"]), 30, 160)
    }

    pub fn json(&self, flags: &[&str]) -> Value {
        json_lines(&succeed(self.top(flags).arg("--json"))).remove(0)
    }
}

pub struct Rank {
    pub running: Running,
    pub pid: i32,
}

impl Rank {
    fn start(command: &mut Command) -> Self {
        let running = Running::start(command);
        Self { pid: running.line().parse().unwrap(), running }
    }

    pub fn obey(&mut self, orders: &[&str]) -> &mut Self {
        for order in orders {
            assert_eq!(self.running.ask(order), if *order == "steps 0" { "begun" } else { "done" });
        }
        self
    }

    pub fn kill(&self) {
        kill_process(Pid::from_raw(self.pid).unwrap(), Signal::KILL).unwrap();
    }
}
