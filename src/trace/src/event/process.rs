//! The traced process, and how it was traced.

use serde::{Deserialize, Serialize};

use crate::settings::{ArgMode, Timing};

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
    pub fault_dump: bool,
    pub stacks: bool,
}
