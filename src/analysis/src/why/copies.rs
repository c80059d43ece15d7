//! The copies that may have faulted, in which case no kernel did.

use std::collections::BTreeMap;

use cudatrace_trace::event::{Body, Direction, Event, Note, Transfer};
use cudatrace_trace::text::{Bytes, Elapsed};

use super::candidates::Queues;
use crate::model::{ProcessModel, StreamOp, Target};
use crate::stacks::Symbolizer;

#[derive(Debug)]
pub struct SuspectCopy {
    note: Note,
    copy: Transfer,
    /// Otherwise its addresses were not recorded.
    pub is_unsound: bool,
}

/// Of each stream, the first unfinished copy that is unsound, and the first of which that is unknown.
#[derive(Debug, Default)]
pub struct Copies(BTreeMap<(bool, u32), SuspectCopy>);

impl Copies {
    /// `whole` is the model after the last event, and `then` as it stood at this one.
    pub fn add(&mut self, whole: &ProcessModel, then: &ProcessModel, event: Event<'_>) {
        let Event::Note(note @ Note { body: Body::Copy(copy), .. }) = event else { return };
        if note.failure().is_some()
            || whole.fault.as_ref().is_some_and(|fault| note.time_ns > fault.returned_ns)
            || whole.order.has_finished(&StreamOp::of_note(note, copy.stream, None))
        {
            return;
        }
        let is_unsound = is_unsound(copy, then);
        if is_unsound || copy.from.is_none() && copy.to.is_none() {
            let suspect = || SuspectCopy { note: note.clone(), copy: *copy, is_unsound };
            self.0.entry((!is_unsound, copy.stream)).or_insert_with(suspect);
        }
    }

    /// The likeliest, leaving out those behind a launch that the marks show to be unfinished.
    pub fn likeliest(&self, queues: &Queues<'_>) -> Option<&SuspectCopy> {
        self.0.values().find(|SuspectCopy { note, copy, .. }| {
            let unfinished = queues.streams.get(&copy.stream).and_then(|queue| queue.unfinished());
            unfinished.is_none_or(|it| it.op.tid != note.tid || it.last_id >= note.next_id)
        })
    }
}

impl SuspectCopy {
    pub fn in_words(&self, symbolizer: &mut Symbolizer) -> String {
        let (stream, size, time) = (self.copy.stream, Bytes(self.copy.bytes), Elapsed(self.note.time_ns));
        let api = self.note.call.as_ref().map_or_else(String::new, |call| format!("{}, ", call.api));
        let site = self.note.stack.as_ref().and_then(|stack| symbolizer.call_site(stack));
        let site = site.map_or_else(String::new, |site| format!(", from {site}"));
        let fault =
            if self.is_unsound { "which reaches outside live memory" } else { "whose addresses are not recorded" };
        format!("a copy on stream {stream} ({api}{size}, at {time}{site}), {fault}")
    }
}

/// The host's side of a copy may be plain memory, which the driver reads itself.
fn is_unsound(copy: &Transfer, model: &ProcessModel) -> bool {
    let from_host = matches!(copy.direction, Direction::HostToDevice | Direction::HostToHost);
    let to_host = matches!(copy.direction, Direction::DeviceToHost | Direction::HostToHost);
    let sides = [(copy.from, copy.from_span, from_host), (copy.to, copy.to_span, to_host)];
    sides.into_iter().any(|(address, span, on_host)| {
        let ends = address.map(|it| [it, it.saturating_add(span.unwrap_or(copy.bytes).saturating_sub(1))]);
        let ends = ends.map(|ends| ends.map(|end| model.locate(end, copy.stream)));
        // What begins in live memory and ends in none is out of bounds, whichever way it was meant to go.
        let begins_live = matches!(ends, Some([Target::Live(_), _]));
        ends.into_iter().flatten().any(|end| match end {
            Target::Live(_) => false,
            Target::Freed(_, release, _) => release.stream() != Some(copy.stream) && !on_host,
            _ => !on_host && (begins_live || copy.direction != Direction::Unknown),
        })
    })
}
