//! Events as lines for people. The live log and `cudatrace show` both print through here.

mod escape;
mod launch;
mod note;
mod units;

pub use escape::Escaped;
pub use launch::{write_annotated_launch, write_call, write_launch};
pub use note::{is_listed, write_note};
pub use units::{Bytes, Dims, Duration, Elapsed};

use crate::event::{Event, Process};
use crate::settings::NameStyle;

/// Appends an event and its newline.
pub fn write_event(out: &mut String, process: &Process, event: Event<'_>, names: NameStyle) {
    match event {
        Event::Launch(launch) => write_launch(out, process, launch, names),
        Event::Note(note) => write_note(out, process, note),
    }
}

/// `+0.000412s [4242] `
fn write_moment(out: &mut String, process: &Process, time_ns: u64) {
    Elapsed(time_ns).push_to(out);
    out.push_str(" [");
    crate::push_int(out, process.pid);
    if let Some(rank) = process.rank {
        out.push_str(" rank ");
        crate::push_int(out, rank);
    }
    out.push_str("] ");
}

/// Nothing for success.
fn write_outcome(out: &mut String, api: &str, status: Option<i32>) {
    match status {
        Some(0) => {}
        Some(code) => out.extend([" -> ", &crate::status::name(api, code)]),
        None => out.push_str(" -> has not returned"),
    }
}
