//! One pass over a process's events, which feeds its model and reports progress.

use cudatrace_trace::event::Event;
use cudatrace_trace::read::{self, Events, Selection, Source, Trace};

use crate::model::{Options, ProcessModel};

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
    /// Reads the process at `index` in the trace, and returns its model. `visit` is given the model
    /// just after each event, the event, and whether the selection keeps it.
    #[inline]
    pub fn read(
        &self,
        index: usize,
        options: Options,
        mut visit: impl FnMut(&ProcessModel, Event<'_>, bool),
    ) -> Result<ProcessModel, read::Error> {
        self.try_read(index, options, |model, event, selected| {
            visit(model, event, selected);
            Ok(())
        })
    }

    /// The same, up to the first error that `visit` returns.
    #[inline]
    pub fn try_read<E: From<read::Error>>(
        &self,
        index: usize,
        options: Options,
        mut visit: impl FnMut(&ProcessModel, Event<'_>, bool) -> Result<(), E>,
    ) -> Result<ProcessModel, E> {
        let source = &self.trace.sources[index];
        let mut events = source.events(self.selection)?;
        let mut model = ProcessModel::new(options);
        model.begin(&mut events);
        loop {
            self.tell(index, &events);
            for _ in 0..EVENTS_BETWEEN_UPDATES {
                if !events.advance_any() {
                    model.finish(source);
                    return Ok(model);
                }
                let selected = events.is_selected();
                let visited = events.with(|event| {
                    model.apply(event, selected);
                    visit(&model, event, selected)
                });
                visited.transpose()?;
            }
        }
    }

    fn tell(&self, index: usize, events: &Events) {
        let sources = &self.trace.sources;
        let size = |sources: &[Source]| sources.iter().map(Source::stored_len).sum::<u64>() as f64;
        let (before, own) = (size(&sources[..index]), size(&sources[index..=index]));
        (self.progress)((before + own * events.progress()) / size(sources).max(1.0));
    }
}
