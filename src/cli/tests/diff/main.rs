//! `cudatrace diff`, on recordings written by hand and on those of real programs.

#[path = "../support/mod.rs"]
mod support;

mod claims;
mod gate;
mod programs;
mod ranks;
mod recorded;
mod runs;
mod synthetic;

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

/// What `diff` said, as text and as JSON.
struct Answer {
    status: i32,
    text: String,
    json: Value,
}

fn diff(traces: &[&Path], flags: &[&str]) -> Answer {
    let [text, json] = [None, Some("--json")].map(|json| {
        let mut command = support::cudatrace_without_shim();
        support::finish(command.arg("diff").args(traces).args(flags).args(json), Duration::from_secs(300))
    });
    assert_eq!(text.status, json.status);
    Answer {
        status: text.status.code().expect("no signal"),
        json: serde_json::from_str(&json.stdout).unwrap_or_else(|_| panic!("{json:?}")),
        text: text.stdout,
    }
}

impl Answer {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.text.contains(words), "no {words:?} in:\n{}", self.text);
        self
    }

    /// Its first line holds `words`.
    #[track_caller]
    fn opens(self, words: &str) -> Self {
        assert!(self.text.lines().next().unwrap().contains(words), "no {words:?} at the top of:\n{}", self.text);
        self
    }

    /// Each change as `kind kernel count`, the kernel without its parameters.
    #[track_caller]
    fn changes(self, expected: &[&str]) -> Self {
        let changes = self.json["changes"].as_array().unwrap().iter().map(|change| {
            let name = change["name"].as_str().unwrap_or("-").split('(').next().unwrap();
            format!("{} {name} {}", change["kind"].as_str().unwrap(), change["count"])
        });
        assert_eq!(changes.collect::<Vec<_>>(), expected, "{}", self.text);
        self
    }
}
