//! The traced process, how it was traced, and how its command ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::settings::{ArgMode, ScanMode, Timing};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Unique across hosts, pid reuse and `exec`.
    #[serde(rename = "process")]
    pub key: String,
    pub pid: u32,
    pub host: String,
    pub argv: Vec<String>,
    pub run: Option<String>,
    pub rank: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_rank: Option<u32>,
    /// Its node's number, where `rank` is worked out from that and `local_rank`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_rank: Option<u32>,
    /// How often its node's torchrun had restarted the workers for a failure of their own, if ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_count: Option<u32>,
    /// The pid of the process that this one was forked from, if that had already initialised CUDA.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cuda_parent: Option<u32>,
    /// The wall-clock time at which `time_ns` is 0.
    pub start_unix_ns: u64,
    /// The version of cudatrace that traced it.
    pub version: String,
    pub modes: Modes,
    /// The file in shared memory where the GPU leaves its marks while the process lives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marks_file: Option<String>,
    /// Where the driver was told to leave a fault dump.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dump_file: Option<String>,
}

/// The filters and modes that were on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Modes {
    pub args: ArgMode,
    pub kernel: Option<String>,
    pub keep: Option<u64>,
    pub timing: Timing,
    pub marks: bool,
    /// How many launches of a stream share one mark, if more than one do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marks_every: Option<u32>,
    pub fault_dump: bool,
    pub stacks: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ops: bool,
    #[serde(skip_serializing_if = "ScanMode::is_off")]
    pub scan: ScanMode,
    /// The most bytes that are scanned for one launch, where the user has set that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan_limit: Option<u64>,
    /// The launches to take snapshots of, as they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_limit: Option<u64>,
}

impl Modes {
    /// Of any this many launches in a row on one stream, one has a mark behind it.
    pub fn launches_to_a_mark(&self) -> u32 {
        self.marks_every.unwrap_or(1).max(1)
    }
}

/// How the command that `record` started came to its end. It need not be the process itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandEnd {
    /// `None` if a signal killed it.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub unix_ns: u64,
}

impl CommandEnd {
    pub fn is_success(self) -> bool {
        self.exit_code == Some(0)
    }
}

/// What the command did: `exited with 1`, `was killed by SIGSEGV`.
impl fmt::Display for CommandEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Linux's numbers, from 1.
        const SIGNALS: [&str; 15] = [
            "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM",
            "TERM",
        ];
        match (self.exit_code, self.signal) {
            (Some(code), _) => write!(f, "exited with {code}"),
            (None, Some(signal @ 1..=15)) => write!(f, "was killed by SIG{}", SIGNALS[signal as usize - 1]),
            (None, Some(signal)) => write!(f, "was killed by signal {signal}"),
            (None, None) => f.write_str("ended in a way that is not recorded"),
        }
    }
}
