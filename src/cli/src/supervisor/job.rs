//! The names that a traced job goes by.

use std::env;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use cudatrace_trace::event::Process;
use cudatrace_trace::launcher;
use cudatrace_trace::settings::var;

use crate::system::host_name;

pub struct Job {
    /// The user's own name for it; else shared by every rank under a launcher; else unique.
    pub run: String,
    /// Whether other commands, one for each rank, are part of the run.
    pub is_shared: bool,
    /// For the output, if the user names none.
    pub output_name: String,
    /// For the output, if that name is taken. A shared run has none.
    pub spare_name: Option<String>,
    pub host: String,
    pub rank: Option<u32>,
}

impl Job {
    pub fn new(program: &OsStr) -> Self {
        let program = Path::new(program).file_name().unwrap_or(program);
        let program = plain(&program.to_string_lossy());
        let mut own = Process::default();
        launcher::identify(&mut own, |name| env::var(name).ok());
        let chosen = env::var(var::RUN).ok().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        let (run, output_name, spare_name) = match own.run {
            // Ranks start in different seconds, and after different counts of restarts, and must still
            // choose one folder.
            Some(step) => {
                let run = chosen.unwrap_or(step);
                let name = format!("{program}-{}", plain(launcher::split_restart(&run).0));
                (run, name, None)
            }
            None => {
                let name = format!("{program}-{}", chrono::Local::now().format("%Y%m%d-%H%M%S"));
                let salt = RandomState::new().hash_one(std::process::id()) >> 40;
                let unique = format!("{name}-{salt:06x}");
                (chosen.unwrap_or_else(|| unique.clone()), name, Some(unique))
            }
        };
        Self { run, is_shared: spare_name.is_none(), output_name, spare_name, host: host_name(), rank: own.rank }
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
