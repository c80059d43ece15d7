//! The names that a traced job goes by.

use std::env;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use cudatrace_trace::launcher;

use crate::system::host_name;

pub struct Job {
    /// Shared by every rank under a launcher, and otherwise unique.
    pub run: String,
    /// Whether other commands, one for each rank, are part of the run.
    pub is_shared: bool,
    /// For the output, if the user names none.
    pub output_name: String,
    pub host: String,
    pub rank: Option<u32>,
}

impl Job {
    pub fn new(program: &OsStr) -> Self {
        let get = |name: &str| env::var(name).ok();
        let program = Path::new(program).file_name().unwrap_or(program);
        let program = plain(&program.to_string_lossy());
        let step = launcher::launcher_run(get);
        let is_shared = step.is_some();
        let (run, output_name) = match step {
            // Ranks start in different seconds, and must still choose one folder.
            Some(run) => (run.clone(), format!("{program}-{}", plain(&run))),
            None => {
                let name = format!("{program}-{}", chrono::Local::now().format("%Y%m%d-%H%M%S"));
                let salt = RandomState::new().hash_one(std::process::id()) >> 40;
                (format!("{name}-{salt:06x}"), name)
            }
        };
        Self { run, is_shared, output_name, host: host_name(), rank: launcher::rank(get) }
    }
}

/// Text that needs no quotes in a shell, and is no option, hidden file or pattern.
fn plain(text: &str) -> String {
    let text = text.trim_start_matches(['-', '.']).chars().take(64);
    text.map(|c| match c {
        _ if c.is_ascii_alphanumeric() => c,
        '-' | '.' => c,
        _ => '_',
    })
    .collect()
}
