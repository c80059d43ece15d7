//! Tells `cudatrace run` and `record` how far this process got, so they can explain an empty trace.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use cudatrace_trace::settings::Milestone;
use cudatrace_trace::text::Escaped;

use crate::config;
use crate::sys::descriptor::Checked;
use crate::sys::guard::without_cancellation;

/// A bit for each milestone that has been told.
static REACHED: AtomicU8 = AtomicU8::new(0);

#[inline]
pub fn reach(milestone: Milestone) {
    let bit = 1 << milestone as u8;
    if REACHED.load(Relaxed) & bit == 0 && REACHED.fetch_or(bit, Relaxed) & bit == 0 {
        without_cancellation(|| tell(milestone));
    }
}

/// A forked child speaks for itself.
pub fn forget() {
    REACHED.store(0, Relaxed);
}

/// The file is gone once the command has ended, and then nobody is asking.
#[cold]
fn tell(milestone: Milestone) -> Option<()> {
    let path = config::get().milestones.as_ref()?;
    let file = OpenOptions::new().append(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let program = std::env::current_exe().unwrap_or_default();
    let line = format!("{} {} {}\n", milestone.word(), std::process::id(), Escaped(&program.to_string_lossy()));
    Checked::with(&file, |file| file.append(line.as_bytes(), 0)).ok()
}
