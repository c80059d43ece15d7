//! A job whose ranks each follow a script of `test-programs/collectives/rank.c`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::answer::{Answer, ask};
use crate::support::{Build, cudatrace_without_shim, json_lines, shim, stand_in_nccl, succeed, without_settings};

pub const MISMATCH: &str = "collective_mismatch";

pub fn program() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        Build::for_nccl("collectives/rank.c").arg(stand_in_nccl()).finds(stand_in_nccl()).output("rank")
    })
}

pub struct Job {
    folder: TempDir,
    size: u32,
    env: Vec<(String, String)>,
    /// The ranks that stand still, until they are killed.
    alive: Vec<Child>,
}

impl Job {
    pub fn of(size: u32) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), size, env: Vec::new(), alive: Vec::new() }
    }

    /// Runs every rank to its end, with the script that `script` gives it.
    pub fn run(size: u32, script: impl Fn(u32) -> String) -> Self {
        Self::of(size).all(script)
    }

    /// Sets a variable for the ranks that start later.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn all(self, script: impl Fn(u32) -> String) -> Self {
        (0..self.size).fold(self, |job, rank| job.rank(rank, &[], &script(rank)))
    }

    /// Runs a rank until it ends, or says that it is blocked.
    pub fn rank(mut self, rank: u32, env: &[(&str, &str)], script: &str) -> Self {
        let mut child =
            self.command(rank).envs(env.iter().copied()).arg(script).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        if lines.any(|line| line.unwrap() == "blocked") {
            self.alive.push(child);
        } else {
            let status = child.wait().unwrap();
            assert!(status.success() || script.ends_with("kill"), "rank {rank} ended with {status}: {script}");
        }
        self
    }

    /// Runs a rank whose `nth` kernel never ends, up to its `wait`.
    pub fn hung_rank(self, rank: u32, nth: u32, script: &str) -> Self {
        let blocked = self.stuck_calls();
        let job = self.rank(rank, &[("STAND_IN_HANG_AT", &nth.to_string())], script);
        while job.stuck_calls() == blocked {
            std::thread::yield_now();
        }
        job
    }

    fn stuck_calls(&self) -> usize {
        if self.path().read_dir().unwrap().next().is_none() {
            return 0;
        }
        self.lines("sync").iter().filter(|line| line["status"].is_null()).count()
    }

    fn command(&self, rank: u32) -> Command {
        let mut command = without_settings(program());
        let names = if self.env.iter().any(|it| it.0 == "OWN_SIZE") {
            ["OWN_RANK", "OWN_SIZE"]
        } else {
            ["RANK", "WORLD_SIZE"]
        };
        command.envs(names.into_iter().zip([rank, self.size].map(|number| number.to_string())));
        command.env("LD_PRELOAD", shim()).env("CUDATRACE_OUTPUT", self.path()).env("CUDATRACE_FORMAT", "binary");
        command.envs(self.env.iter().cloned());
        command
    }

    /// Sends SIGKILL to the ranks that are alive.
    pub fn kill(&mut self) -> &Self {
        for mut child in self.alive.drain(..) {
            child.kill().unwrap();
            child.wait().unwrap();
        }
        self
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn ask(&self, words: &str) -> Answer {
        ask(words, self.path())
    }

    /// Asks `why` of a live job until its first finding is of this kind, which takes as long as the tool's patience.
    pub fn until(&self, kind: &str) -> Answer {
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
        loop {
            let first = crate::answer::command("why --json", self.path()).stdout;
            let first: Value = serde_json::from_str(&first).unwrap();
            if first["findings"][0]["kind"] == kind && first["verdict"] == "failed" {
                return self.ask("why");
            }
            assert!(std::time::Instant::now() < deadline, "{first}");
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    }

    pub fn lines(&self, kind: &str) -> Vec<Value> {
        let shown = succeed(cudatrace_without_shim().args(["show", "--json"]).arg(self.path()));
        json_lines(&shown).into_iter().filter(|line| line["type"] == kind).collect()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Answer {
    /// The first finding has this kind and rank.
    #[track_caller]
    pub fn blames(&self, kind: &str, rank: u32) -> &Self {
        let first = &self.json["findings"][0];
        assert_eq!((first["kind"].as_str(), first["rank"].as_u64()), (Some(kind), Some(rank.into())), "{}", self.text);
        self
    }

    /// A field of the first finding about collectives.
    #[track_caller]
    pub fn has(&self, field: &str, value: impl Into<Value>) -> &Self {
        let finding = self.findings().iter().find(|it| it["kind"] == MISMATCH).expect(&self.text);
        assert_eq!(finding["mismatch"][field], value.into(), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn opens(&self, words: &str) -> &Self {
        assert!(self.text.lines().next().unwrap().contains(words), "no {words:?} at the top of:\n{}", self.text);
        self
    }
}
