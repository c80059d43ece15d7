//! CUDA events: their numbers, and what each was last recorded behind.

use std::sync::Mutex;

use cudatrace_trace::event::Wait;

use crate::sys::{self, Map};

/// One recording of an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recording {
    /// What a wait for the event is a wait for, with the event's number.
    pub wait: Wait,
    /// Tells it from the event's other recordings.
    serial: u64,
}

#[derive(Default)]
pub struct Events(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// With whether a query has found it finished.
    by_handle: Map<usize, (Recording, bool)>,
    /// Numbers are used again, so that a reader's memory grows only with the events that live at once.
    free_numbers: Vec<u32>,
    serial: u64,
}

impl Events {
    /// Returns the event's number.
    pub fn record(&self, event: usize, wait: Wait) -> u32 {
        let table = &mut *sys::lock(&self.0);
        let own = table.by_handle.get(&event).and_then(|(recording, _)| recording.wait.event);
        let number = own.or_else(|| table.free_numbers.pop()).unwrap_or(table.by_handle.len() as u32 + 1);
        table.serial += 1;
        let recording = Recording { wait: Wait { event: Some(number), ..wait }, serial: table.serial };
        table.by_handle.insert(event, (recording, false));
        number
    }

    pub fn wait_for(&self, event: usize) -> Option<Wait> {
        sys::lock(&self.0).by_handle.get(&event).map(|(recording, _)| recording.wait)
    }

    /// Its last recording, unless a query has found that finished.
    pub fn unfinished(&self, event: usize) -> Option<Recording> {
        sys::lock(&self.0).by_handle.get(&event).filter(|(_, is_finished)| !is_finished).map(|(it, _)| *it)
    }

    /// Whether that is news of the recording that the event still has.
    pub fn finish(&self, event: usize, finished: &Recording) -> bool {
        let mut table = sys::lock(&self.0);
        let current = table.by_handle.get_mut(&event).filter(|(recording, _)| recording.serial == finished.serial);
        current.is_some_and(|(_, is_finished)| !std::mem::replace(is_finished, true))
    }

    pub fn forget(&self, event: usize) {
        let table = &mut *sys::lock(&self.0);
        table.free_numbers.extend(table.by_handle.remove(&event).and_then(|(recording, _)| recording.wait.event));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_one_events_until_that_is_gone() {
        let events = Events::default();
        let record = |event| events.record(event, Wait::default());
        assert_eq!([10, 20, 10, 30].map(record), [1, 2, 1, 3]);
        events.forget(20);
        assert_eq!([40, 50].map(record), [2, 4]);
    }

    #[test]
    fn a_query_proves_one_recording_once() {
        let events = Events::default();
        events.record(10, Wait::default());
        let first = events.unfinished(10).unwrap();
        events.record(10, Wait::default());
        let second = events.unfinished(10).unwrap();
        assert_eq!([first, second, second].map(|it| events.finish(10, &it)), [false, true, false]);
        assert_eq!(events.unfinished(10), None);
    }
}
