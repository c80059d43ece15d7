//! Events as lines for people. The live log and `cudatrace show` both print through here.

mod escape;
mod launch;
mod line;
mod note;
mod scan;
mod units;

pub use escape::Escaped;
pub use launch::{value, write_annotated_launch, write_call, write_launch};
pub use note::{is_listed, write_note};
pub use scan::ScannedBuffer;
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
