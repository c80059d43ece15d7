//! Making pages, and using them in a browser through `readers/use_page.cjs`.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::Recording;
use crate::support::{cudatrace_without_shim, json_lines, kit, repo, succeed};

pub const CHROMIUM: &str = "chromium";
pub const BROWSERS: [&str; 2] = [CHROMIUM, "firefox"];

/// Takes the steps in order. One that is written `{"name": step}` leaves what it saw under that name.
/// The pages must fetch nothing and raise no error.
pub fn tour(browser: &str, steps: Value) -> Value {
    let named = |step: &Value| match step.as_object().and_then(|it| it.iter().next()) {
        Some((name, step)) => (Some(name.clone()), step.clone()),
        None => (None, step.clone()),
    };
    let (names, steps): (Vec<_>, Vec<_>) = steps.as_array().unwrap().iter().map(named).unzip();
    let mut node = Command::new("node");
    node.env("NODE_PATH", kit("puppeteer").join("node_modules"));
    node.arg(repo().join("src/cli/tests/profile/readers/use_page.cjs")).arg(browser).arg(json!(steps).to_string());
    let done: Value = serde_json::from_str(&succeed(&mut node)).unwrap();
    assert_eq!(json!([done["requests"], done["errors"]]), json!([[], []]), "{browser}");
    let seen = std::iter::zip(names, done["seen"].as_array().unwrap());
    Value::Object(seen.filter_map(|(name, seen)| Some((name?, seen.clone()))).collect())
}

impl Recording {
    /// A new page of its trace.
    pub fn page(&self, flags: &[&str]) -> PathBuf {
        self.page_of(&self.path("trace"), flags)
    }

    /// The same for any trace.
    pub fn page_of(&self, trace: &Path, flags: &[&str]) -> PathBuf {
        let page = self.path(&format!("{}.html", self.path("").read_dir().unwrap().count()));
        succeed(cudatrace_without_shim().arg("report").arg(trace).args(flags).arg("--html").arg(&page));
        page
    }
}

pub fn fixture(name: &str) -> PathBuf {
    repo().join("src/cli/tests/recordings").join(name)
}

/// What another verb prints, whatever its verdict.
pub fn printed(verb: &str, trace: &Path, flags: &[&str]) -> String {
    String::from_utf8(cudatrace_without_shim().arg(verb).arg(trace).args(flags).output().unwrap().stdout).unwrap()
}

/// The lines of `show --json` of one type.
pub fn shown(trace: &Path, kind: &str) -> Vec<Value> {
    json_lines(&printed("show", trace, &["--json"])).into_iter().filter(|line| line["type"] == kind).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

pub fn texts(values: &Value) -> Vec<&str> {
    values.as_array().unwrap().iter().map(text).collect()
}

/// The launch that a detail is of.
pub fn id_in(detail: &str) -> u64 {
    let id = detail.split_once('#').and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    id.unwrap_or_else(|| panic!("no launch in {detail}"))
}

/// The moment that follows `words` in a detail, in nanoseconds.
pub fn moment_in(detail: &str, words: &str) -> f64 {
    let seconds = detail.split_once(words).and_then(|(_, rest)| rest.split('s').next()?.parse::<f64>().ok());
    seconds.unwrap_or_else(|| panic!("no moment after {words:?} in {detail}")) * 1e9
}

#[track_caller]
pub fn assert_shows(span: &Value, time_ns: f64) {
    assert!((span[0].as_f64().unwrap()..span[1].as_f64().unwrap()).contains(&time_ns), "{time_ns} is not in {span}");
}
