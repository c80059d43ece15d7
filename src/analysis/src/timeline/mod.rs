//! What everything that draws a timeline shares: one clock for all processes, whole ranges, copies on their
//! streams, and memory over time.

mod memory;

use cudatrace_trace::event::{Body, Direction, Event, GpuSpan, Launch, Note, Process, Transfer};
use cudatrace_trace::read::{self, Trace};

use crate::model::{Options, ProcessModel, Span};
use crate::pass::Pass;
use memory::Totals;
pub(crate) use memory::{MemoryUse, Thinner};

/// When the first process began. A log may not say when its processes did.
pub(crate) fn origin_unix_ns(trace: &Trace) -> u64 {
    let starts = trace.sources.iter().map(|source| source.process.start_unix_ns);
    starts.filter(|&start| start != 0).min().unwrap_or(0)
}

/// What to add to a process's times. Between hosts it is as good as their clocks.
pub(crate) fn offset_ns(trace: &Trace, process: &Process) -> u64 {
    process.start_unix_ns.saturating_sub(origin_unix_ns(trace))
}

/// A copy or memset that has a GPU time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GpuCopy<'a> {
    pub transfer: &'a Transfer,
    pub device: u32,
    pub span: GpuSpan,
}

impl<'a> GpuCopy<'a> {
    fn of(note: &'a Note, model: &ProcessModel) -> Option<Self> {
        let Body::Copy(transfer) = &note.body else { return None };
        let span = transfer.gpu.filter(|_| note.failure().is_none())?;
        Some(Self { transfer, device: model.order.device_of(transfer.stream).unwrap_or(0), span })
    }

    /// As PyTorch's profiler has it, by which other tools know a copy.
    pub fn name(&self) -> &'static str {
        match self.transfer.direction {
            Direction::HostToDevice => "Memcpy HtoD",
            Direction::DeviceToHost => "Memcpy DtoH",
            Direction::DeviceToDevice => "Memcpy DtoD",
            Direction::HostToHost => "Memcpy HtoH",
            Direction::Memset => "Memset",
            Direction::Unknown => "Memcpy",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Item<'a> {
    Launch(&'a Launch<'a>),
    /// Never one end of a range.
    Note(&'a Note, Option<GpuCopy<'a>>),
    Range(&'a Span),
    /// After every change, which is too often to draw without a [`Thinner`].
    Memory(MemoryUse),
}

/// Reads what is selected of a process. Each range comes once, when it ends; one that never does is
/// drawn up to the last event.
pub(crate) fn read<E: From<read::Error>>(
    pass: Pass<'_>,
    index: usize,
    mut visit: impl FnMut(Item<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let (mut last_ns, mut totals) = (0, Totals::default());
    let model =
        pass.try_read(index, Options { ranges: true, ..Options::with_tensors() }, |model, event, selected| {
            if selected {
                last_ns = event.time_ns().max(last_ns);
            }
            if let Event::Note(note) = event {
                let changed = totals.add(&model.memory.changes, note.time_ns);
                changed.filter(|_| selected).try_for_each(|now| visit(Item::Memory(now)))?;
            }
            match event {
                Event::Note(Note { body: Body::Range(_), .. }) => match model.ranges.just_ended() {
                    Some(span) if span.selected => visit(Item::Range(span)),
                    _ => Ok(()),
                },
                _ if !selected => Ok(()),
                Event::Launch(launch) => visit(Item::Launch(launch)),
                Event::Note(note) => visit(Item::Note(note, GpuCopy::of(note, model))),
            }
        })?;
    let mut unended = model.ranges.open().rev().filter(|span| span.selected);
    unended.try_for_each(|span| visit(Item::Range(&span.clone().ending_at(last_ns))))
}
