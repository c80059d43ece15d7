//! Who this process is.

use cudatrace_trace::event::Process;
use cudatrace_trace::launcher;

use super::timeline::Timeline;
use crate::config::{self, Config};
use crate::sys;

/// The rank is read now and not at start-up, since many programs set it themselves before they use CUDA.
pub fn describe(config: &Config, timeline: &Timeline) -> Process {
    let (pid, host, modes) = (std::process::id(), sys::host_name(), config.modes.clone());
    // The time tells apart processes that had one pid, and the address those in containers that share a name.
    let unique = [timeline.clock.start_unix_ns, std::ptr::from_ref(timeline) as u64].map(u64::to_le_bytes).concat();
    let plain_host = host.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
    let key = format!("{plain_host}-{pid}-{:08x}", twox_hash::XxHash3_64::oneshot(&unique) as u32);
    let mut process = Process {
        key,
        pid,
        host,
        argv: command_line(),
        run: config.run.clone(),
        start_unix_ns: timeline.clock.start_unix_ns,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        modes,
        ..Process::default()
    };
    launcher::identify(&mut process, config::text);
    process
}

/// From the kernel, since a hook can run before the constructor that Rust's own list needs.
fn command_line() -> Vec<String> {
    let bytes = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}
