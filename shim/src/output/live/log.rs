//! The file or stream that a live log's lines go to.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use cudatrace_trace::event::{Body, Event, Launch, Loss, LossKind, Note, Process, Scan};
use cudatrace_trace::format::{DISK_FLOOR, loss_reason};
use cudatrace_trace::json::Renderer;
use cudatrace_trace::settings::{Format, NameStyle};
use cudatrace_trace::text;

use crate::config::{Config, Inherited};
use crate::output::interface::{Definition, Output, Time};
use crate::output::timeline::Timeline;
use crate::sys::descriptor::{Descriptor, Reopen};
use crate::sys::guard::{with_reentry_guard, without_cancellation};
use crate::sys::{self, Leaked};

/// Kept free under a file-size limit, for the lines that say what was lost.
const LOSS_ROOM: u64 = 1024;
/// The disk is looked at once for this much log.
const DISK_CHECK_INTERVAL: usize = 1 << 20;
/// How long other threads hold their lines back for an `exit` that may be waiting for them.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Log {
    process: Process,
    timeline: &'static Timeline,
    json: Option<Renderer>,
    names: NameStyle,
    /// Where it goes, for a warning.
    place: String,
    descriptor: Descriptor,
    /// Held while writing.
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    until_disk_check: usize,
    /// Launches that the log lacks and has not yet owned up to, and why.
    unreported: Option<(u64, u64)>,
    warned: bool,
    /// The log has a path that it is yet to be seen to have lost. A standard stream may never have had one.
    watches_path: bool,
    /// The thread that is about to end the process.
    exiting: Option<u32>,
}

impl Log {
    /// Without a path it goes to the standard stream that the settings name.
    pub fn open(
        config: &Config,
        path: Option<&Path>,
        place: &str,
        process: Process,
        timeline: &'static Timeline,
    ) -> io::Result<Self> {
        let stream = if config.output.is_some() { &config.stdout } else { &config.stderr };
        let descriptor = match path {
            Some(path) => Descriptor::new(open_log(path)?, Reopen::Stream(Some(path.to_owned())))?,
            None => stream.as_ref().map(Inherited::descriptor).ok_or(io::Error::from_raw_os_error(libc::EBADF))?,
        };
        let json = (config.format == Format::Jsonl).then(|| Renderer::new(&process));
        if json.is_some() {
            let mut line = String::new();
            Renderer::process(&mut line, &process);
            // Without this line the others cannot be placed, so it may use the room of a loss.
            let _ = append_anyway(&descriptor, &line);
        }
        let (names, place) = (config.names, place.to_owned());
        let progress = Mutex::new(Progress { watches_path: path.is_some(), ..Progress::default() });
        Ok(Self { process, timeline, json, names, place, descriptor, progress })
    }

    /// Text lists a graph's kernels only at its first replay.
    pub fn lists_replay(&self, replay: u64) -> bool {
        self.json.is_some() || replay == 1
    }

    /// `line` is only room to work in, here and below.
    pub fn note(&self, line: &mut String, note: &Note) {
        if self.json.is_some() || text::is_listed(note) {
            self.write(self.render(line, Event::Note(note)), 0);
        }
    }

    pub fn launch(&self, line: &mut String, launch: &Launch<'_>) {
        self.write(self.render(line, Event::Launch(launch)), 1);
    }

    fn render<'a>(&self, line: &'a mut String, event: Event<'_>) -> &'a str {
        line.clear();
        match &self.json {
            Some(renderer) => renderer.event(line, event),
            None => text::write_event(line, &self.process, event, self.names),
        }
        line
    }

    /// Logs `line`, which tells of that many launches.
    fn write(&self, line: &str, launches: u64) {
        let mut progress = sys::lock(&self.progress);
        if progress.exiting.is_some_and(|exiting| exiting != sys::thread_id()) {
            drop(progress);
            progress = self.wait_out_exit();
        }
        let Err(errno) = self.append(&mut progress, line) else {
            return self.report_loss(&mut progress);
        };
        progress.unreported = Some((progress.unreported.map_or(0, |(count, _)| count) + launches, errno));
        // The first loss is written at once, in case the process is killed; the rest at its end.
        if !std::mem::replace(&mut progress.warned, true) {
            let (place, reason) = (&self.place, loss_reason(errno));
            tracing::warn!("{place}: {reason}; launches are missing from the log, and the program goes on");
            self.report_loss(&mut progress);
        }
    }

    /// The error is an `errno`, or [`DISK_FLOOR`].
    fn append(&self, progress: &mut Progress, line: &str) -> Result<(), u64> {
        let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EIO) as u64;
        without_cancellation(|| {
            let file = self.descriptor.check().map_err(errno)?;
            if file.extent.is_deleted && std::mem::take(&mut progress.watches_path) {
                tracing::warn!("{} was deleted, so this process's log is lost; the program goes on", self.place);
            }
            if progress.until_disk_check < line.len() {
                if file.is_regular() && file.is_disk_low() {
                    return Err(DISK_FLOOR);
                }
                progress.until_disk_check = DISK_CHECK_INTERVAL;
            }
            progress.until_disk_check = progress.until_disk_check.saturating_sub(line.len());
            file.append(line.as_bytes(), LOSS_ROOM).map_err(errno)
        })
    }

    /// Returns only if the process has not ended after all.
    #[cold]
    fn wait_out_exit(&self) -> MutexGuard<'_, Progress> {
        sys::wait_until(EXIT_PATIENCE, || sys::lock(&self.progress).exiting.is_none());
        let mut progress = sys::lock(&self.progress);
        progress.exiting = None;
        progress
    }

    #[inline]
    fn report_loss(&self, progress: &mut Progress) {
        let Some((count, errno)) = progress.unreported else {
            return;
        };
        let loss = Loss { kind: LossKind::Unrecorded, count: Some(count), reason: loss_reason(errno) };
        if self.append_note(&self.descriptor, Body::Loss(loss)).is_ok() {
            progress.unreported = None;
        }
    }

    fn append_note(&self, descriptor: &Descriptor, body: Body) -> io::Result<()> {
        append_anyway(descriptor, self.render(&mut String::new(), Event::Note(&self.timeline.note(body))))
    }

    /// `exit` kills the other threads, and the kernel ends a killed thread's write between two pages.
    /// So the line that is being written is waited for, and no other thread begins one. That comes last
    /// of all, since other libraries' destructors may wait for threads that launch.
    fn hold_other_threads_after_destructors(&'static self) {
        static ENDING: Leaked<Log> = Leaked::none();
        extern "C" fn hold(_status: std::ffi::c_int, _: usize) {
            if let Some(log) = ENDING.get().filter(|log| log.process.pid == std::process::id()) {
                with_reentry_guard(|| sys::lock(&log.progress).exiting = Some(sys::thread_id()));
            }
        }
        ENDING.set(Some(self));
        sys::after_destructors(hold);
    }
}

impl Output for Log {
    fn process(&self) -> &Process {
        &self.process
    }

    fn define(&self, definition: Definition<'_>) {
        let body = match definition {
            // Demangled now, so that the program's stack does not have to hold it.
            Definition::Kernel(_, kernel) => {
                let _ = (kernel.names(), kernel.types());
                return;
            }
            // Each replay lists them anew.
            Definition::Graph(..) | Definition::Collectives(_) => return,
            Definition::Stack(stack) => Body::Stack(stack.clone()),
            Definition::Operator(operator) => Body::Operator(operator.clone()),
            Definition::Note(note) => return self.note(&mut String::new(), note),
        };
        self.note(&mut String::new(), &Note { tid: sys::thread_id(), ..self.timeline.note(body) });
    }

    fn gpu_times(&'static self, times: &mut dyn Iterator<Item = Time>) {
        let mut line = String::new();
        for time in times {
            let (span, body) = match time {
                Time::OfLaunch(time) => (time.span, Body::GpuTime(time)),
                Time::OfCopy(time) => (time.span, Body::CopyTime(time)),
            };
            self.note(&mut line, &Note { time_ns: span.end_ns, ..Note::bare(body) });
        }
    }

    fn scans(&'static self, scans: Vec<Scan>) {
        let mut line = String::new();
        scans.into_iter().for_each(|scan| self.note(&mut line, &self.timeline.note(Body::Scan(scan))));
    }

    fn count_interrupted(&self) {}

    fn end(&'static self) {
        let mut progress = sys::lock(&self.progress);
        self.report_loss(&mut progress);
        if self.json.is_some() {
            let _ = self.append_note(&self.descriptor, Body::End);
        }
        self.hold_other_threads_after_destructors();
    }

    fn end_interrupted(&self) {
        for loss in self.timeline.take_interrupted() {
            let _ = self.append_note(&self.descriptor.twin(), Body::Loss(loss));
        }
    }

    fn close_inherited(&self) {
        self.descriptor.close();
    }
}

fn append_anyway(descriptor: &Descriptor, line: &str) -> io::Result<()> {
    without_cancellation(|| descriptor.check()?.append(line.as_bytes(), 0))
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
