//! Lays a trace out in the timeline's tracks, as far as the page has room.

use std::fmt::Write;
use std::io;

use cudatrace_trace::event::{Body, Launch, Note, TimeSource};
use cudatrace_trace::read;
use cudatrace_trace::status;
use cudatrace_trace::text::Escaped;
use foldhash::HashMap;
use serde::Serialize;

use super::packed::{Bar, Packed, Packer};
use crate::fmt::{call_parts, counted, note_line, number, process_name};
use crate::model::Span;
use crate::output::Error;
use crate::pass::Pass;
use crate::report::schema::Report;
use crate::report::verdict;
use crate::timeline::{self, Item};

/// Compressed; base64 makes it a third larger.
const MOST_BYTES: usize = 12 << 20;
const MOST_LAUNCHES: u64 = 2_000_000;
/// Calls and ranges must not crowd out the launches.
const MOST_OTHERS: u64 = 200_000;
const MOST_PROCESSES: usize = 16;
const MOST_TRACKS: usize = 256;
/// Allocations and the like are drawn only when they take this long.
const NOTABLE_CALL_NS: u64 = 20_000;

/// In the order in which a process's tracks are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Ranges,
    Calls,
    /// Launches with no GPU time, drawn where their calls were made.
    Untimed,
    Kernels,
}

#[derive(Serialize)]
struct Track {
    kind: Kind,
    label: String,
    /// The number of its process, and how much later than the first that began.
    process: usize,
    offset_ns: u64,
    /// For sorting: its thread, or its device and stream.
    key: (u32, u32),
}

/// A place worth jumping to: a launch, and how far before and after its start to show.
#[derive(Serialize)]
struct View {
    label: &'static str,
    process: usize,
    id: u64,
    before_ns: u64,
    after_ns: u64,
}

#[derive(Serialize)]
pub(super) struct Timeline {
    tracks: Vec<Track>,
    views: Vec<View>,
    #[serde(flatten)]
    bars: Packed,
}

/// Why a process's reading ended early.
enum Stop {
    Full,
    Failed(Error),
}

impl From<read::Error> for Stop {
    fn from(error: read::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Timeline {
    /// The timeline, and a sentence for each thing that it leaves out.
    pub fn of(report: &Report, pass: Pass<'_>) -> Result<(Self, Vec<String>), Error> {
        let launches = |index: usize| report.processes[index].totals.launches;
        let mut indices: Vec<usize> = (0..report.processes.len()).filter(|&at| launches(at) > 0).collect();
        let active = indices.len();
        indices.truncate(MOST_PROCESSES);
        // The smallest go first, and leave the room that they do not need to the others.
        indices.sort_by_key(|&index| launches(index));
        let mut layout = Layout::default();
        for (nth, &index) in indices.iter().enumerate() {
            let (process, sharers) = (&pass.trace.sources[index].process, indices.len() - nth);
            let most_bytes = layout.packer.bytes() + MOST_BYTES.saturating_sub(layout.packer.bytes()) / sharers;
            let most_launches = layout.launches + (MOST_LAUNCHES - layout.launches) / sharers as u64;
            layout.most_others = layout.others + (MOST_OTHERS - layout.others) / sharers as u64;
            layout.most_tracks = layout.tracks.len() + (MOST_TRACKS - layout.tracks.len()) / sharers;
            layout.track_numbers.clear();
            (layout.process, layout.offset_ns) = (index, timeline::offset_ns(pass.trace, process));
            layout.owner = (active > 1).then(|| process_name(process.rank, process.pid));
            let read = timeline::read(pass, index, |item| {
                let is_full = layout.launches >= most_launches || layout.packer.bytes() >= most_bytes;
                let added = match item {
                    _ if is_full => return Err(Stop::Full),
                    Item::Launch(launch) if launch.captured => Ok(()),
                    Item::Launch(launch) => layout.launch(launch),
                    Item::Note(note) => layout.note(note),
                    Item::Range(span) => layout.range(span),
                };
                added.map_err(|error| Stop::Failed(error.into()))
            });
            if let Err(Stop::Failed(error)) = read {
                return Err(error);
            }
        }
        let omissions = layout.omissions(report.totals.launches, active);
        let timeline = Self { tracks: layout.tracks, views: views(report), bars: layout.packer.finish()? };
        Ok((timeline, omissions))
    }
}

fn views(report: &Report) -> Vec<View> {
    let Some((process, main)) = verdict::main_process(report) else {
        return Vec::new();
    };
    let step = main.step.as_ref().map(|step| View {
        label: "One step",
        process,
        id: step.later_id,
        before_ns: 0,
        after_ns: step.time.median_ns as u64,
    });
    let gap = verdict::main_gpu(main).and_then(|gpu| gpu.longest_gap.as_ref());
    let gap = gap.map(|gap| View {
        label: "Longest gap",
        process,
        id: gap.next_id,
        before_ns: gap.length_ns.saturating_mul(2),
        after_ns: gap.length_ns,
    });
    step.into_iter().chain(gap).collect()
}

#[derive(Default)]
struct Layout {
    packer: Packer,
    tracks: Vec<Track>,
    launches: u64,
    without_details: u64,
    others: u64,
    others_left_out: u64,
    /// The rest is about the process being read.
    process: usize,
    offset_ns: u64,
    owner: Option<String>,
    track_numbers: HashMap<(Kind, (u32, u32)), u64>,
    most_others: u64,
    most_tracks: usize,
    call: String,
    context: String,
}

impl Layout {
    fn track(&mut self, kind: Kind, key: (u32, u32)) -> Option<u64> {
        if let Some(&track) = self.track_numbers.get(&(kind, key)) {
            return Some(track);
        }
        // Some tracks are kept back from threads, so that streams find room.
        let kept_back = if kind < Kind::Untimed { MOST_TRACKS / MOST_PROCESSES / 2 } else { 0 };
        if self.tracks.len() + kept_back >= self.most_tracks {
            return None;
        }
        let label = match (kind, key) {
            (Kind::Ranges, _) => "Ranges".into(),
            (Kind::Calls, (tid, _)) => format!("Thread {tid}"),
            (Kind::Untimed, (device, stream)) => format!("GPU {device} stream {stream} (calls)"),
            (Kind::Kernels, (device, stream)) => format!("GPU {device} stream {stream}"),
        };
        self.tracks.push(Track {
            kind,
            label: self.owner.as_ref().map(|owner| format!("{owner}: {label}")).unwrap_or(label),
            process: self.process,
            offset_ns: self.offset_ns,
            key,
        });
        let track = self.tracks.len() as u64 - 1;
        self.track_numbers.insert((kind, key), track);
        Some(track)
    }

    fn launch(&mut self, launch: &Launch<'_>) -> io::Result<()> {
        let host_ns = launch.host_ns.unwrap_or(0);
        let (kind, start_ns, length_ns) = match launch.gpu.filter(|_| !launch.failed()) {
            Some(span) => (Kind::Kernels, span.start_ns, span.duration_ns()),
            None => (Kind::Untimed, launch.time_ns, host_ns),
        };
        let Some(track) = self.track(kind, (launch.device.unwrap_or(0), launch.stream)) else {
            return Ok(());
        };
        self.describe(launch);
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
        };
        self.launches += 1;
        self.without_details += u64::from([bar.shape, bar.arguments, bar.context].contains(&0));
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
            None => write!(text, ", which never returned"),
        };
        if let Some(place) = launch.graph {
            let _ = write!(text, "; node {} of graph {}", place.node, place.id);
        }
        if let Some(range) = launch.range {
            let _ = write!(text, "; in range \"{}\"", Escaped(range));
        }
        if launch.gpu.is_some_and(|span| span.source == TimeSource::Events) {
            text.push_str("; timed by events, which read long");
        }
    }

    fn note(&mut self, note: &Note) -> io::Result<()> {
        let Some(call) = &note.call else {
            return Ok(());
        };
        let length_ns = call.host_ns.unwrap_or(0);
        let is_routine = matches!(note.body, Body::Alloc(_) | Body::Free(_)) && call.status == Some(0);
        if is_routine && length_ns < NOTABLE_CALL_NS {
            return Ok(());
        }
        // The bar gives the duration, and without it one text serves many calls.
        let mut timeless = note.clone();
        timeless.call.iter_mut().for_each(|call| call.host_ns = None);
        let context = note_line(&timeless);
        self.other((Kind::Calls, note.tid), &call.api, &context, (note.time_ns, length_ns))
    }

    fn range(&mut self, span: &Span) -> io::Result<()> {
        let when = (span.start_ns, span.end_ns - span.start_ns);
        self.other((Kind::Ranges, 0), &span.name, &format!("Range begun by thread {}", span.tid), when)
    }

    fn other(
        &mut self,
        (kind, tid): (Kind, u32),
        name: &str,
        context: &str,
        (start_ns, length_ns): (u64, u64),
    ) -> io::Result<()> {
        let has_room = self.others < self.most_others;
        let Some(track) = has_room.then(|| self.track(kind, (tid, 0))).flatten() else {
            self.others_left_out += 1;
            return Ok(());
        };
        self.others += 1;
        let bar = Bar {
            track,
            start_ns,
            length_ns,
            call_ns: start_ns,
            name: self.packer.detail(&Escaped(name).to_string())?,
            context: self.packer.detail(context)?,
            ..Bar::default()
        };
        self.packer.push(bar)
    }

    fn omissions(&self, launches: u64, processes: usize) -> Vec<String> {
        let mut omissions = Vec::new();
        if processes > MOST_PROCESSES {
            omissions.push(format!(
                "The timeline has the first {MOST_PROCESSES} of {processes} processes; --rank chooses others."
            ));
        }
        if self.launches < launches {
            omissions.push(format!(
                "The timeline has room for {} of {}, the earliest of each process; --since, --stream and \
                 --range choose others. The verdict and the table cover all.",
                number(self.launches),
                counted(launches, "launch"),
            ));
        }
        if self.without_details > 0 {
            omissions.push(format!(
                "Arguments or other details of {} are left out to keep the page small; `cudatrace show --id N` has them.",
                counted(self.without_details, "launch")
            ));
        }
        if self.others_left_out > 0 {
            omissions.push(format!(
                "Left out of the timeline: {} of the waits, copies and ranges.",
                number(self.others_left_out)
            ));
        }
        omissions
    }
}
