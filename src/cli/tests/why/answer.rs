//! Asks the command about a trace, in text and in JSON.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Finished, cudatrace_without_shim, finish};

pub struct Answer {
    pub code: i32,
    pub text: String,
    pub json: Value,
}

/// `words` is the verb and its flags.
pub fn command(words: &str, trace: &Path) -> Finished {
    let mut command = cudatrace_without_shim();
    finish(command.args(words.split(' ')).arg(trace), Duration::from_secs(60))
}

pub fn ask(words: &str, trace: &Path) -> Answer {
    let (text, json) = (command(words, trace), command(&format!("{words} --json"), trace));
    assert_eq!(text.status, json.status, "{}{}", text.stdout, json.stdout);
    Answer {
        code: text.status.code().unwrap(),
        json: serde_json::from_str(&json.stdout).expect(&json.stderr),
        text: text.stdout,
    }
}

impl Answer {
    pub fn findings(&self) -> &[Value] {
        self.json["findings"].as_array().unwrap()
    }

    /// Of the first finding.
    pub fn launches(&self) -> Vec<u64> {
        serde_json::from_value(self.json["findings"][0]["launches"].clone()).expect(&self.text)
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn is_sure_of(&self, kind: &str, launches: &[u64]) -> &Self {
        self.begins_with(kind, true, launches).exits(1)
    }

    /// The first finding is not certain, and lists these launches in this order.
    #[track_caller]
    pub fn suspects(&self, kind: &str, launches: &[u64]) -> &Self {
        self.begins_with(kind, false, launches)
    }

    #[track_caller]
    pub fn finds_nothing(&self) -> &Self {
        assert!(self.findings().is_empty(), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "no {words:?} in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn lacks(&self, words: &str) -> &Self {
        assert!(!self.text.contains(words), "{words:?} in:\n{}", self.text);
        self
    }

    #[track_caller]
    fn begins_with(&self, kind: &str, certain: bool, launches: &[u64]) -> &Self {
        let first = &self.json["findings"][0];
        let found = (first["kind"].as_str(), first["certain"].as_bool());
        assert_eq!(found, (Some(kind), Some(certain)), "{}", self.text);
        assert_eq!(self.launches(), launches, "{}", self.text);
        self
    }
}
