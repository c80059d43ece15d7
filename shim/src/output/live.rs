//! The live log: text or JSON Lines, each line written whole as its call returns.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use cudatrace_trace::event::{Body, Event, Launch, Loss, LossKind, Note, Process};
use cudatrace_trace::format::{DISK_FLOOR, loss_reason};
use cudatrace_trace::json::Renderer;
use cudatrace_trace::settings::{Format, NameStyle};
use cudatrace_trace::text;

use crate::config::Inherited;
use crate::session::Session;
use crate::sys::descriptor::{Descriptor, Reopen};
use crate::{diagnostics, sys};

/// Kept free under a file-size limit, for the lines that say what was lost.
const LOSS_ROOM: u64 = 1024;
/// The disk is looked at once for this much log.
const DISK_CHECK_INTERVAL: usize = 1 << 20;
/// How long other threads hold their lines back for an `exit` that may be waiting for them.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Live {
    pub process: Process,
    json: Option<Renderer>,
    names: NameStyle,
    /// Where it goes, for a warning.
    place: String,
    sink: Mutex<Sink>,
}

struct Sink {
    descriptor: Descriptor,
    until_disk_check: usize,
    /// Launches that the log lacks and has not yet owned up to, and why.
    unreported: Option<(u64, u64)>,
    warned: bool,
    /// The thread that is about to end the process.
    exiting: Option<u32>,
}

impl Live {
    /// `None` is stderr, and `-` stdout.
    pub fn open(session: &Session, path: Option<&Path>, process: Process) -> io::Result<Self> {
        let config = session.config;
        let inherited = |stream: &Option<Inherited>| {
            stream.as_ref().map(Inherited::descriptor).ok_or(io::Error::from_raw_os_error(libc::EBADF))
        };
        let descriptor = match path {
            None => inherited(&config.stderr)?,
            Some(path) if path == Path::new("-") => inherited(&config.stdout)?,
            Some(path) => Descriptor::new(open_log(path)?, Reopen::Stream(Some(path.to_owned())))?,
        };
        let live = Self {
            json: (config.format == Format::Jsonl).then(|| Renderer::new(&process)),
            process,
            names: config.names,
            place: super::place(path),
            sink: Mutex::new(Sink { descriptor, until_disk_check: 0, unreported: None, warned: false, exiting: None }),
        };
        if live.json.is_some() {
            let mut line = String::new();
            Renderer::process(&mut line, &live.process);
            // Without this line the others cannot be placed, so it may use the room of a loss.
            let _ = sys::lock(&live.sink).append_anyway(&line);
        }
        Ok(live)
    }

    /// Text lists a graph's kernels only at its first replay.
    pub fn lists_replay(&self, replay: u64) -> bool {
        self.json.is_some() || replay == 1
    }

    pub fn note(&self, lines: &mut String, note: &Note) {
        if self.json.is_some() || text::is_listed(note) {
            self.render(lines, Event::Note(note));
            self.emit(lines, 0);
        }
    }

    pub fn launch(&self, lines: &mut String, launch: &Launch<'_>) {
        self.render(lines, Event::Launch(launch));
        self.emit(lines, 1);
    }

    pub fn render(&self, lines: &mut String, event: Event<'_>) {
        match &self.json {
            Some(renderer) => renderer.event(lines, event),
            None => text::write_event(lines, &self.process, event, self.names),
        }
    }

    /// Logs `lines`, which tell of that many launches, and clears them.
    pub fn emit(&self, lines: &mut String, launches: u64) {
        tracing::info!(target: diagnostics::LIVE, launches, lines = lines.as_str());
        lines.clear();
    }

    /// The subscriber's end of [`emit`](Self::emit).
    pub fn write(&self, session: &Session, lines: &str, launches: u64) {
        let mut sink = sys::lock(&self.sink);
        if sink.exiting.is_some_and(|exiting| exiting != sys::thread_id()) {
            drop(sink);
            sink = self.wait_out_exit();
        }
        let Err(errno) = sink.append(lines) else {
            return self.report_loss(session, &mut sink);
        };
        sink.unreported = Some((sink.unreported.map_or(0, |(count, _)| count) + launches, errno));
        // The first loss is written at once, in case the process is killed; the rest at its end.
        if !std::mem::replace(&mut sink.warned, true) {
            tracing::warn!(
                "{}: {}; launches are missing from the log, and the program goes on",
                self.place,
                loss_reason(errno)
            );
            self.report_loss(session, &mut sink);
        }
    }

    /// `exit` kills the other threads, and the kernel ends a killed thread's write between two pages.
    /// So the line that is being written is waited for, and no other thread begins one.
    pub fn hold_other_threads(&self) {
        sys::lock(&self.sink).exiting = Some(sys::thread_id());
    }

    /// Returns only if the process has not ended after all.
    #[cold]
    fn wait_out_exit(&self) -> MutexGuard<'_, Sink> {
        sys::wait_until(EXIT_PATIENCE, || sys::lock(&self.sink).exiting.is_none());
        let mut sink = sys::lock(&self.sink);
        sink.exiting = None;
        sink
    }

    #[inline]
    fn report_loss(&self, session: &Session, sink: &mut Sink) {
        let Some((count, errno)) = sink.unreported else {
            return;
        };
        let loss = Loss { kind: LossKind::Unrecorded, count: Some(count), reason: loss_reason(errno) };
        if self.append_note(session, sink, Body::Loss(loss)).is_ok() {
            sink.unreported = None;
        }
    }

    fn append_note(&self, session: &Session, sink: &mut Sink, body: Body) -> io::Result<()> {
        let mut line = String::new();
        let note = Note { time_ns: session.clock.now_ns(), next_id: session.next_id(), ..Note::bare(body) };
        self.render(&mut line, Event::Note(&note));
        sink.append_anyway(&line)
    }

    pub fn end(&self, session: &Session) {
        let mut sink = sys::lock(&self.sink);
        self.report_loss(session, &mut sink);
        if self.json.is_some() {
            let _ = self.append_note(session, &mut sink, Body::End);
        }
    }

    pub fn close_inherited(&self) {
        if let Ok(mut sink) = self.sink.try_lock() {
            sink.descriptor.close();
        }
    }
}

impl Sink {
    /// The error is an `errno`, or [`DISK_FLOOR`].
    fn append(&mut self, lines: &str) -> Result<(), u64> {
        let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EIO) as u64;
        sys::uncancelled(|| {
            let file = self.descriptor.check().map_err(errno)?;
            if self.until_disk_check < lines.len() {
                if file.is_regular() && file.is_disk_low() {
                    return Err(DISK_FLOOR);
                }
                self.until_disk_check = DISK_CHECK_INTERVAL;
            }
            self.until_disk_check = self.until_disk_check.saturating_sub(lines.len());
            file.append(lines.as_bytes(), LOSS_ROOM).map_err(errno)
        })
    }

    fn append_anyway(&mut self, line: &str) -> io::Result<()> {
        sys::uncancelled(|| self.descriptor.check()?.append(line.as_bytes(), 0))
    }
}

/// Opening a named pipe would wait for its reader for ever; this waits a moment.
fn open_log(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
    let mut opened = Err(io::ErrorKind::NotFound.into());
    sys::wait_until(Duration::from_secs(1), || {
        opened = options.open(path);
        !opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENXIO))
    });
    opened
}
