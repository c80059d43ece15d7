//! One pass over the selected events of a trace, with its progress.

use cudatrace_trace::event::Event;
use cudatrace_trace::read::{self, Events, Selection, Source, Trace};

/// Asking a reader how far it has come walks its index, so it is done only this often.
const EVENTS_BETWEEN_UPDATES: u32 = 1 << 16;

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub trace: &'a Trace,
    pub selection: &'a Selection,
    /// Told the share of the whole trace that has been read, from 0 to 1.
    pub progress: &'a dyn Fn(f64),
}

impl Pass<'_> {
    /// Hands `visit` the selected events of the trace's process number `place`.
    #[inline]
    pub fn read<E: From<read::Error>>(
        &self,
        place: usize,
        mut visit: impl FnMut(Event<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut events = self.trace.sources[place].events(self.selection)?;
        loop {
            self.tell(place, &events);
            for _ in 0..EVENTS_BETWEEN_UPDATES {
                match events.next(&mut visit) {
                    Some(outcome) => outcome?,
                    None => return Ok(()),
                }
            }
        }
    }

    /// Hands `visit` every event of that process and whether it is selected, for analyses in which
    /// what came before a launch decides what is true of it.
    pub fn read_all(&self, place: usize, mut visit: impl FnMut(Event<'_>, bool)) -> Result<(), read::Error> {
        let mut events = self.trace.sources[place].events(self.selection)?;
        loop {
            self.tell(place, &events);
            for _ in 0..EVENTS_BETWEEN_UPDATES {
                if !events.advance_any() {
                    return Ok(());
                }
                let selected = events.is_selected();
                events.with(|event| visit(event, selected));
            }
        }
    }

    fn tell(&self, place: usize, events: &Events) {
        let sources = &self.trace.sources;
        let size = |sources: &[Source]| sources.iter().map(Source::stored_len).sum::<u64>() as f64;
        let (before, own) = (size(&sources[..place]), size(&sources[place..=place]));
        (self.progress)((before + own * events.progress()) / size(sources).max(1.0));
    }
}
