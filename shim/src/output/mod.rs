//! Where events go: a recording, or a live log.

mod identity;
mod live;
mod pen;
mod recorder;

use std::path::Path;

use cudatrace_trace::event::{Body, GpuSpan, GpuTime, LaunchId, Note, Process};
use cudatrace_trace::format::Entry;
use cudatrace_trace::settings::{self, Format};

pub use live::Live;
pub use pen::{Began, Pen};
pub use recorder::{Lane, Recorder};

use crate::session::Session;

pub enum Output {
    Recorder(Box<Recorder>),
    Live(Box<Live>),
    /// It could not be opened, and the user has been told.
    Off,
}

impl Output {
    pub fn open(session: &Session) -> Self {
        let config = session.config;
        let process = identity::describe(session);
        let path =
            config.output.as_ref().map(|path| settings::expand_path(path, process.pid, &process.host, process.rank));
        let opened = match (&path, config.format) {
            (Some(folder), Format::Binary) => Recorder::create(folder, process).map(Box::new).map(Self::Recorder),
            _ => Live::open(session, path.as_deref(), process).map(Box::new).map(Self::Live),
        };
        let place = place(path.as_deref());
        tracing::debug!("tracing to {place} as {:?}, with {:?}", config.format, config.modes);
        opened.unwrap_or_else(|error| {
            tracing::warn!("cannot write {place}: {error}; no launch of this process is traced, and it goes on");
            Self::Off
        })
    }

    pub fn process(&self) -> Option<&Process> {
        match self {
            Self::Recorder(recorder) => Some(&recorder.process),
            Self::Live(live) => Some(&live.process),
            Self::Off => None,
        }
    }

    /// Writes a dictionary entry, which only a recording has.
    pub fn define(&self, entry: impl FnOnce() -> Entry) {
        if let Self::Recorder(recorder) = self {
            recorder.define(&entry());
        }
    }

    /// Writes a note that must not be evicted.
    pub fn declare(&self, note: Note) {
        match self {
            Self::Recorder(recorder) => recorder.define(&Entry::Note { note }),
            Self::Live(live) => live.note(&mut String::new(), &note),
            Self::Off => {}
        }
    }

    pub fn gpu_times(&'static self, session: &'static Session, times: &[(LaunchId, GpuSpan)]) {
        match self {
            _ if times.is_empty() => {}
            Self::Recorder(recorder) => recorder.gpu_times(session, times),
            Self::Live(live) => {
                let mut line = String::new();
                for &(id, span) in times {
                    live.note(
                        &mut line,
                        &Note { time_ns: span.end_ns, ..Note::bare(Body::GpuTime(GpuTime { id, span })) },
                    );
                }
            }
            Self::Off => {}
        }
    }

    pub fn end(&self, session: &Session) {
        match self {
            Self::Recorder(recorder) => recorder.end(session.clock.now_ns()),
            Self::Live(live) => live.end(session),
            Self::Off => {}
        }
    }

    /// In a forked child.
    pub fn close_inherited(&self) {
        match self {
            Self::Recorder(recorder) => recorder.close_inherited(),
            Self::Live(live) => live.close_inherited(),
            Self::Off => {}
        }
    }
}

/// An output's name in a message.
fn place(path: Option<&Path>) -> String {
    match path {
        None => "stderr".to_owned(),
        Some(path) if path == Path::new("-") => "stdout".to_owned(),
        Some(path) => path.display().to_string(),
    }
}
