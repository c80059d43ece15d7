//! Starts this command again with its libraries elsewhere, so that a snapshot's addresses are free.
//!
//! The driver never gives out a range that was mapped when it started, so nothing else clears one.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const ATTEMPT: &str = "CUDATRACE_RERUN_LAYOUT";
pub const MOST_ATTEMPTS: u32 = 12;
const USUAL_STACK: u64 = 8 << 20;

fn attempt() -> u32 {
    std::env::var(ATTEMPT).ok().and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Call it before the driver is loaded, when a new start costs nothing.
pub fn choose_first() {
    if attempt() == 0 {
        try_another();
    }
}

/// Returns only if there is no other to try.
pub fn try_another() {
    let (next, mut args) = (attempt().saturating_add(1), std::env::args_os());
    let Some((program, name)) = std::env::current_exe().ok().zip(args.next()).filter(|_| next <= MOST_ATTEMPTS) else {
        return;
    };
    // Without a limit on the stack, Linux maps from a third of the way up, far below where it usually does.
    let maximum = getrlimit(Resource::Stack).maximum;
    let usual = Some(maximum.map_or(USUAL_STACK, |most| most.min(USUAL_STACK)));
    let current = if next % 2 == 1 && maximum.is_none() { None } else { usual };
    let _ = setrlimit(Resource::Stack, Rlimit { current, maximum });
    // A debugger turns randomisation off, which would leave only two layouts.
    if next > 2 {
        // SAFETY: it takes a number, and changes only how the next program is laid out.
        unsafe { libc::personality((libc::personality(0xffff_ffff) & !libc::ADDR_NO_RANDOMIZE) as _) };
    }
    let _ = Command::new(program).arg0(name).args(args).env(ATTEMPT, next.to_string()).exec();
}
