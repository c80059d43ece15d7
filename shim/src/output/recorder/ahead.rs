//! Gets the file's next pages into memory before they are written.
//!
//! Most of what a write costs is new pages for the kernel's cache, and in a virtual machine that can
//! be several nanoseconds a byte. A short-lived thread pays it instead of the launching one. It
//! only reserves and reads, so it cannot disturb what the recorder has written.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Recorder;
use crate::sys;

/// A smaller recording gets no thread.
const FIRST_LEAD: u64 = 512 << 10;
const LONGEST_LEAD: u64 = 8 << 20;

/// How far ahead the file has been prepared.
#[derive(Default)]
pub struct Ahead {
    prepared_to: u64,
}

impl Ahead {
    /// The part to prepare now, if any, of a file that is written up to `length` and may grow by `room`.
    pub fn next(&mut self, length: u64, room: u64) -> Option<Range<u64>> {
        let lead = length.min(LONGEST_LEAD);
        let part = self.prepared_to.max(length)..length + lead.min(room);
        let is_due = lead >= FIRST_LEAD && self.prepared_to < length + lead / 2 && !part.is_empty();
        is_due.then(|| {
            self.prepared_to = part.end;
            part
        })
    }
}

/// Whatever fails here only leaves the work to the write.
pub fn prepare(recorder: &'static Recorder, part: Range<u64>) {
    let read = move || {
        let file = recorder.with_store(|store| store.reserve(&part))?;
        let mut scratch = vec![0; 64 << 10];
        part.step_by(scratch.len())
            .try_for_each(|at| file.file().read_at(&mut scratch, at).ok().map(drop))
    };
    let _ = sys::signals::spawn(move || {
        sys::contained(read);
    });
}
