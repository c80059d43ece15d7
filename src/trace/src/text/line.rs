//! How every line begins and ends.

use super::Elapsed;
use crate::digits::push_int;
use crate::event::Process;

/// `+0.000412s [4242] `
pub(super) fn write_moment(out: &mut String, process: &Process, time_ns: u64) {
    Elapsed(time_ns).push_to(out);
    out.push_str(" [");
    push_int(out, process.pid);
    if let Some(rank) = process.rank {
        out.push_str(" rank ");
        push_int(out, rank);
    }
    out.push_str("] ");
}

/// Nothing for success.
pub(super) fn write_outcome(out: &mut String, api: &str, status: Option<i32>) {
    match status {
        Some(0) => {}
        Some(code) => out.extend([" -> ", &crate::status::name(api, code)]),
        None => out.push_str(" -> has not returned"),
    }
}
