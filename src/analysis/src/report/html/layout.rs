//! Turns one process's launches, calls and ranges into bars, as far as the page has room.

use std::fmt::Write;
use std::io;

use cudatrace_trace::event::{Body, Event, GraphLaunch, Launch, Note, TimeSource};
use cudatrace_trace::status;
use cudatrace_trace::text::Escaped;
use foldhash::HashMap;
use serde::Serialize;

use super::origins::Origins;
use super::packed::{Bar, Packer, Style};
use crate::fmt::{call_parts, note_line};
use crate::model::Span;
use crate::timeline::GpuCopy;

/// Allocations and the like are drawn only when they take this long.
const NOTABLE_CALL_NS: u64 = 20_000;
/// So many of a process's tracks are kept back from threads, so that streams find room.
const KEPT_FOR_STREAMS: usize = 8;

/// In the order in which a process's tracks are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Steps,
    Ranges,
    Calls,
    /// Launches with no GPU time, drawn where their calls were made.
    Untimed,
    Kernels,
}

#[derive(Serialize)]
pub(super) struct Track {
    kind: Kind,
    label: String,
    /// The number of its process in the trace.
    process: usize,
    /// For sorting: its thread, or its device and stream.
    key: (u32, u32),
}

/// What the process being read may add to the page. The limits are of the page's totals.
#[derive(Default)]
pub(super) struct Room {
    pub process: usize,
    pub most_others: u64,
    pub most_tracks: usize,
}

#[derive(Default)]
pub(super) struct Layout {
    pub packer: Packer,
    pub tracks: Vec<Track>,
    pub launches: u64,
    pub without_details: u64,
    pub others: u64,
    pub others_left_out: u64,
    room: Room,
    track_numbers: HashMap<(Kind, (u32, u32)), u64>,
    origins: Origins,
    /// The last graph launch, and how long its call took.
    replay: (GraphLaunch, u64),
    call: String,
    context: String,
}

impl Layout {
    pub fn new(origins: Origins) -> Self {
        Self { origins, ..Self::default() }
    }

    pub fn begin_process(&mut self, room: Room) {
        (self.room, self.replay) = (room, Default::default());
        self.track_numbers.clear();
        self.origins.begin_process();
    }

    fn track(&mut self, kind: Kind, key: (u32, u32)) -> Option<u64> {
        if let Some(&track) = self.track_numbers.get(&(kind, key)) {
            return Some(track);
        }
        let kept_back = if matches!(kind, Kind::Ranges | Kind::Calls) { KEPT_FOR_STREAMS } else { 0 };
        if self.tracks.len() + kept_back >= self.room.most_tracks {
            return None;
        }
        let label = match (kind, key) {
            (Kind::Steps, _) => "Steps".into(),
            (Kind::Ranges, _) => "Ranges".into(),
            (Kind::Calls, (tid, _)) => format!("Thread {tid}"),
            (Kind::Untimed, (device, stream)) => format!("GPU {device} stream {stream} (calls)"),
            (Kind::Kernels, (device, stream)) => format!("GPU {device} stream {stream}"),
        };
        self.tracks.push(Track { kind, label, process: self.room.process, key });
        let track = self.tracks.len() as u64 - 1;
        self.track_numbers.insert((kind, key), track);
        Some(track)
    }

    /// `row` is its place in the table.
    pub fn launch(&mut self, launch: &Launch<'_>, row: Option<usize>) -> io::Result<()> {
        let (host_ns, mut style) = (launch.host_ns.unwrap_or(0), style_of(launch.status));
        let (kind, start_ns, length_ns) = match (launch.gpu.filter(|_| !launch.failed()), launch.graph) {
            (Some(span), _) => {
                style = Style::Plain;
                (Kind::Kernels, span.start_ns, span.duration_ns())
            }
            (None, Some(place)) => {
                let (replay, call_ns) = self.replay;
                let share_ns = (call_ns / u64::from(replay.kernels.max(1))).max(1);
                let before_ns = share_ns.saturating_mul(place.node.saturating_sub(1).into());
                style = if launch.failed() { Style::Failed } else { Style::Spread };
                (Kind::Untimed, launch.time_ns.saturating_add(before_ns), share_ns)
            }
            (None, None) => (Kind::Untimed, launch.time_ns, host_ns),
        };
        let Some(track) = self.track(kind, (launch.device.unwrap_or(0), launch.stream)) else {
            return Ok(());
        };
        self.describe(launch);
        let (site, operators) = self.origins.of(Event::Launch(launch), &mut self.packer)?;
        let (shape, arguments) = call_parts(&mut self.call, launch);
        let bar = Bar {
            track,
            id: launch.id,
            start_ns,
            length_ns,
            call_ns: launch.time_ns,
            host_ns,
            name: self.packer.name(&Escaped(launch.kernel().short_name()).to_string())?,
            shape: self.packer.detail(shape)?,
            arguments: self.packer.detail(arguments)?,
            context: self.packer.detail(&self.context)?,
            site,
            operators,
            row: row_number(row),
            style,
        };
        self.launches += 1;
        let lacks_a_text = [bar.shape, bar.arguments, bar.context].contains(&0) || [site, operators].contains(&1);
        self.without_details += u64::from(lacks_a_text);
        self.packer.push(bar)
    }

    /// Puts what else there is to say of a launch in `context`.
    fn describe(&mut self, launch: &Launch<'_>) {
        let text = &mut self.context;
        text.clear();
        let _ = write!(text, "{} on thread {}", Escaped(launch.api), launch.tid);
        let _ = match launch.status {
            Some(0) => Ok(()),
            Some(code) => write!(text, ", which FAILED with {}", status::name(launch.api, code)),
            None => write!(text, ", which had not returned when the trace ended"),
        };
        if let Some(place) = launch.graph {
            let _ = write!(text, "; node {} of graph {}", place.node, place.id);
        }
        if let Some(range) = launch.range {
            let _ = write!(text, "; in range \"{}\"", Escaped(range));
        }
        if launch.gpu.is_some_and(|span| span.source == TimeSource::Events) {
            text.push_str("; timed by events, which can read long");
        }
    }

    pub fn note(&mut self, note: &Note, copy: Option<GpuCopy<'_>>, row: Option<usize>) -> io::Result<()> {
        let (name, style, length_ns) = match (&note.call, &note.body) {
            (Some(call), _) => (&*call.api, style_of(call.status), call.host_ns.unwrap_or(0)),
            (None, Body::Alloc(alloc)) if alloc.is_tensor() && alloc.address == 0 => {
                ("out of memory", Style::Failed, 0)
            }
            (None, _) => return Ok(()),
        };
        match note.body {
            Body::Alloc(_) | Body::Free(_) if style == Style::Plain && length_ns < NOTABLE_CALL_NS => return Ok(()),
            Body::GraphLaunch(replay) => self.replay = (replay, length_ns),
            _ => {}
        }
        // The bar gives the duration, and without it one text serves many calls.
        let mut timeless = note.clone();
        timeless.call.iter_mut().for_each(|call| call.host_ns = None);
        let line = note_line(&timeless);
        let context = line.strip_prefix(name).filter(|_| note.call.is_some()).unwrap_or(&line).trim_start();
        let (site, operators) = self.origins.of(Event::Note(note), &mut self.packer)?;
        let call = Bar { site, operators, style, ..spanning(note.time_ns, length_ns) };
        self.other((Kind::Calls, (note.tid, 0)), name, context, call)?;
        let Some(copy @ GpuCopy { transfer, device, span }) = copy else { return Ok(()) };
        let (start_ns, host_ns) = (span.start_ns, length_ns);
        let on_gpu =
            Bar { start_ns, length_ns: span.duration_ns(), host_ns, row: row_number(row), style: Style::Copy, ..call };
        self.other(
            (Kind::Kernels, (device, transfer.stream)),
            copy.name(),
            &format!("{context}, by {}", Escaped(name)),
            on_gpu,
        )
    }

    pub fn range(&mut self, span: &Span) -> io::Result<()> {
        let context = format!("Range begun by thread {}", span.tid);
        self.other((Kind::Ranges, (0, 0)), &span.name, &context, spanning(span.start_ns, span.end_ns - span.start_ns))
    }

    /// Adds a bar that is no launch. `context` must be escaped.
    pub fn other(&mut self, (kind, key): (Kind, (u32, u32)), name: &str, context: &str, bar: Bar) -> io::Result<()> {
        // What went wrong tends to come last, and is what the page is opened for. The steps are few.
        let is_wanted = matches!(bar.style, Style::Open | Style::Failed) || kind == Kind::Steps;
        let most = if is_wanted { self.room.most_others + self.room.most_others / 8 } else { self.room.most_others };
        let Some(track) = (self.others < most).then(|| self.track(kind, key)).flatten() else {
            self.others_left_out += 1;
            return Ok(());
        };
        self.others += 1;
        let name = self.packer.origin(&Escaped(name).to_string())?;
        let context = if is_wanted { self.packer.origin(context) } else { self.packer.detail(context) }?;
        self.packer.push(Bar { track, name, context, ..bar })
    }
}

pub(super) fn spanning(start_ns: u64, length_ns: u64) -> Bar {
    Bar { start_ns, length_ns, call_ns: start_ns, ..Bar::default() }
}

fn row_number(row: Option<usize>) -> u64 {
    row.map_or(0, |row| row as u64 + 1)
}

fn style_of(status: Option<i32>) -> Style {
    match status {
        Some(0) => Style::Plain,
        Some(_) => Style::Failed,
        None => Style::Open,
    }
}
