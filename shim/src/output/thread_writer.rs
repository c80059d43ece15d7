//! One thread's way to the trace.

use super::interface::Writer;
use super::live::LineWriter;
use super::recorder::{RecordWriter, WarmRecord, WarmWriter};
use super::trace::{Backend, Trace};

pub struct ThreadWriter {
    opened: Opened,
    trace: &'static Trace,
    tid: u32,
}

/// The recorder's writer is inline, since every warm launch uses it.
#[expect(clippy::large_enum_variant)]
enum Opened {
    NotYet,
    Recorder(RecordWriter),
    Live(LineWriter),
}

impl ThreadWriter {
    pub fn new(trace: &'static Trace) -> Self {
        Self { opened: Opened::NotYet, trace, tid: 0 }
    }

    pub fn hand_to(&mut self, tid: u32) {
        self.tid = tid;
        if !matches!(self.opened, Opened::NotYet) {
            self.get().hand_to(tid);
        }
    }

    /// Its thread is ending.
    pub fn retire(&self) {
        if let Opened::Recorder(writer) = &self.opened {
            writer.retire();
        }
    }

    /// Opens the trace, if that has yet to be done.
    pub fn get(&mut self) -> &mut dyn Writer {
        match self.opened {
            Opened::Recorder(ref mut writer) => writer,
            Opened::Live(ref mut writer) => writer,
            Opened::NotYet => {
                let (timeline, tid) = (&self.trace.timeline, self.tid);
                self.opened = match self.trace.backend() {
                    Some(Backend::Recorder(recorder)) => Opened::Recorder(RecordWriter::new(recorder, tid)),
                    Some(Backend::Live(log)) => Opened::Live(LineWriter::new(Some(log), timeline, tid)),
                    None => Opened::Live(LineWriter::new(None, timeline, tid)),
                };
                self.get()
            }
        }
    }

    /// `None` unless a launch can be written now with no lock, allocation or system call.
    #[inline(always)]
    pub fn warm(&mut self) -> Option<WarmWriter<'_>> {
        match &mut self.opened {
            Opened::Recorder(writer) => writer.warm(),
            Opened::NotYet | Opened::Live(_) => None,
        }
    }

    /// Ends a warm launch that [`WarmWriter::end_launch`] could not.
    pub fn end_warm_launch(&mut self, record: WarmRecord, status: i32) {
        if let Opened::Recorder(writer) = &mut self.opened {
            writer.finish(record.into(), status);
        }
    }
}
