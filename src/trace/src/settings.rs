//! The `CUDATRACE_*` variables and how their values are spelled, shared by the shim and the command.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The variables' names.
pub mod var {
    pub const OUTPUT: &str = "CUDATRACE_OUTPUT";
    pub const FORMAT: &str = "CUDATRACE_FORMAT";
    pub const ARGS: &str = "CUDATRACE_ARGS";
    pub const KERNEL: &str = "CUDATRACE_KERNEL";
    pub const NAMES: &str = "CUDATRACE_NAMES";
    pub const KEEP: &str = "CUDATRACE_KEEP";
    pub const TIMING: &str = "CUDATRACE_TIMING";
    pub const MARKS: &str = "CUDATRACE_MARKS";
    pub const FAULT_DUMP: &str = "CUDATRACE_FAULT_DUMP";
    pub const STACKS: &str = "CUDATRACE_STACKS";
    pub const OPS: &str = "CUDATRACE_OPS";
    pub const SCAN: &str = "CUDATRACE_SCAN";
    pub const SCAN_LIMIT: &str = "CUDATRACE_SCAN_LIMIT";
    pub const SNAPSHOT: &str = "CUDATRACE_SNAPSHOT";
    pub const SNAPSHOT_LIMIT: &str = "CUDATRACE_SNAPSHOT_LIMIT";
    pub const LOG: &str = "CUDATRACE_LOG";
    /// Set by `run` and `record`: the run's name. Without it, the shim asks [`crate::launcher`].
    pub const RUN: &str = "CUDATRACE_RUN";
    /// Set by `run` and `record`: an existing file to which each process appends its
    /// [`Milestone`](super::Milestone)s.
    pub const MILESTONES: &str = "CUDATRACE_MILESTONES";
    /// NVTX's own variable, which names the library that receives its ranges.
    pub const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";
}

/// How far a process got. A line of the milestone file is `WORD PID PROGRAM`, and lets the
/// command explain a trace without launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    /// The shim is in the process.
    Preloaded,
    /// Device code was registered with a shared CUDA runtime.
    Runtime,
    /// The driver's entry points were looked up or called.
    Driver,
    /// A launch was left out by `CUDATRACE_KERNEL`.
    Filtered,
    /// A launch was traced.
    Launch,
}

impl Milestone {
    pub const ALL: [Self; 5] = [Self::Preloaded, Self::Runtime, Self::Driver, Self::Filtered, Self::Launch];

    pub fn word(self) -> &'static str {
        match self {
            Self::Preloaded => "preloaded",
            Self::Runtime => "runtime",
            Self::Driver => "driver",
            Self::Filtered => "filtered",
            Self::Launch => "launch",
        }
    }
}

/// A value that makes no sense; holds what would have.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("expected {0}")]
pub struct Expected(pub &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Jsonl,
    Binary,
}

impl Format {
    pub fn parse(text: &str) -> Result<Self, Expected> {
        match folded(text).as_str() {
            "text" | "txt" => Ok(Self::Text),
            "jsonl" | "json" => Ok(Self::Jsonl),
            "binary" => Ok(Self::Binary),
            _ => Err(Expected("text, jsonl or binary")),
        }
    }

    /// The format that an output path implies.
    pub fn of_path(path: &Path) -> Self {
        let extension = path.extension().map(|e| folded(&e.to_string_lossy()));
        match extension.as_deref() {
            Some("jsonl" | "json") => Self::Jsonl,
            Some("log" | "txt") => Self::Text,
            _ if path.as_os_str() == "-" || names_descriptor(path) => Self::Text,
            _ if path.metadata().is_ok_and(|m| !m.is_dir() && !m.is_file()) => Self::Text,
            _ => Self::Binary,
        }
    }
}

/// `/dev/stderr` stays a stream when the shell has redirected it to a file.
fn names_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|p| path.starts_with(p))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArgMode {
    #[default]
    Values,
    Sizes,
}

impl ArgMode {
    pub fn parse(text: &str) -> Result<Self, Expected> {
        match folded(text).as_str() {
            "values" | "value" => Ok(Self::Values),
            "sizes" | "size" => Ok(Self::Sizes),
            _ => Err(Expected("values or sizes")),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NameStyle {
    #[default]
    Short,
    Full,
}

impl NameStyle {
    pub fn parse(text: &str) -> Result<Self, Expected> {
        match folded(text).as_str() {
            "short" => Ok(Self::Short),
            "full" => Ok(Self::Full),
            _ => Err(Expected("short or full")),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    #[default]
    Off,
    /// CUPTI where it is free, else events.
    Auto,
    Cupti,
    Events,
    /// Some graph replays from CUPTI, and some other launches from events.
    Sampled,
}

impl Timing {
    pub fn parse(text: &str) -> Result<Self, Expected> {
        match (folded(text).as_str(), parse_switch(text)) {
            ("cupti", _) => Ok(Self::Cupti),
            ("events" | "event", _) => Ok(Self::Events),
            ("sampled" | "sample" | "sampling", _) => Ok(Self::Sampled),
            ("auto", _) | (_, Ok(true)) => Ok(Self::Auto),
            (_, Ok(false)) => Ok(Self::Off),
            _ => Err(Expected("1, 0, cupti, events or sampled")),
        }
    }

    pub fn is_of_every_launch(self) -> bool {
        !matches!(self, Self::Off | Self::Sampled)
    }
}

/// How many launches of a stream share one mark; 0 for no marks.
pub fn parse_marks(text: &str) -> Result<u32, Expected> {
    let expected = Expected("1 or 0, or how many launches share a mark, such as 32");
    parse_switch(text).map(u32::from).or_else(|_| text.trim().parse().map_err(|_| expected))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScanMode {
    #[default]
    Off,
    /// Does not read what is known.
    Fast,
    /// Reads every buffer before and after every launch.
    Full,
}

impl ScanMode {
    pub fn parse(text: &str) -> Result<Self, Expected> {
        match (folded(text).as_str(), parse_switch(text)) {
            ("full", _) => Ok(Self::Full),
            ("fast", _) | (_, Ok(true)) => Ok(Self::Fast),
            (_, Ok(false)) => Ok(Self::Off),
            _ => Err(Expected("1, 0, fast or full")),
        }
    }

    pub fn is_off(&self) -> bool {
        *self == Self::Off
    }
}

pub fn parse_switch(text: &str) -> Result<bool, Expected> {
    match folded(text).as_str() {
        "1" | "true" | "on" | "yes" | "y" => Ok(true),
        "0" | "false" | "off" | "no" | "n" => Ok(false),
        _ => Err(Expected("1 or 0")),
    }
}

/// Bytes, from `256M`, `256mb` or `1.5 GiB`. Every prefix is a power of 1,024.
pub fn parse_size(text: &str) -> Result<u64, Expected> {
    const SIZE: Expected = Expected("a size above zero, such as 256M or 1.5GiB");
    let (number, unit) = number_and_unit(text).ok_or(SIZE)?;
    let shift = match unit.as_str() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(SIZE),
    };
    let bytes = number * (1u64 << shift) as f64;
    if (1.0..i64::MAX as f64).contains(&bytes) { Ok(bytes as u64) } else { Err(SIZE) }
}

fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = folded(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim().to_owned()))
}

fn folded(text: &str) -> String {
    text.trim().to_lowercase()
}

/// Replaces `%p`, `%h` and `%r` in an output path; `%%` is a percent sign.
pub fn expand_path(pattern: &Path, pid: u32, host: &str, rank: Option<u32>) -> PathBuf {
    let mut out = Vec::new();
    let mut rest = pattern.as_os_str().as_bytes();
    while let Some((&first, after)) = rest.split_first() {
        let replacement = match (first, after.first()) {
            (b'%', Some(b'p')) => pid.to_string(),
            (b'%', Some(b'h')) => host.to_owned(),
            (b'%', Some(b'r')) => rank.unwrap_or(0).to_string(),
            (b'%', Some(b'%')) => "%".to_owned(),
            _ => {
                out.push(first);
                rest = after;
                continue;
            }
        };
        out.extend_from_slice(replacement.as_bytes());
        rest = &after[1..];
    }
    OsString::from_vec(out).into()
}

/// Makes an output pattern absolute, so that a change of directory does not move the trace.
pub fn anchor_path(pattern: &Path, directory: &Path) -> PathBuf {
    let mut literal = Vec::new();
    for &byte in directory.as_os_str().as_bytes() {
        if byte == b'%' {
            literal.push(b'%');
        }
        literal.push(byte);
    }
    PathBuf::from(OsString::from_vec(literal)).join(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["256M", "256mb", " 256 MiB ", "0.25G", "268435456"] {
            assert_eq!(parse_size(text), Ok(256 << 20), "{text}");
        }
        for text in ["", "M", "0", "-1M", "1,5G", "12 apples", "99999999999T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn marks_are_a_switch_or_a_number() {
        assert_eq!(["on", "1", "0", "no", " 32 ", "032"].map(parse_marks), [1, 1, 0, 0, 32, 32].map(Ok));
        assert!(["", "-1", "2.5", "often"].iter().all(|text| parse_marks(text).is_err()));
    }

    #[test]
    fn a_percent_sign_in_the_working_directory_is_not_a_pattern() {
        let pattern = anchor_path(Path::new("%h/%r-%p%x.log"), Path::new("/data/100%pure"));
        assert_eq!(expand_path(&pattern, 7, "n1", None), Path::new("/data/100%pure/n1/0-7%x.log"));
    }

    #[test]
    fn the_path_implies_the_format() {
        for (path, format) in [
            ("a.LOG", Format::Text),
            ("-", Format::Text),
            ("/dev/null", Format::Text),
            ("/dev/stderr", Format::Text),
            ("a.json", Format::Jsonl),
            ("traces/run.1", Format::Binary),
        ] {
            assert_eq!(Format::of_path(Path::new(path)), format, "{path}");
        }
    }
}
