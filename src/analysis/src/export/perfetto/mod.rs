//! Perfetto's protobuf: a track a thread and a stream, with an arrow from each call to its kernels.

mod proto;
mod sequence;

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use cudatrace_trace::event::{self, Body, Launch, LaunchId, Note};
use cudatrace_trace::text::Dims;

use super::call_sites::CallSites;
use super::launches::{Exported, error_name, full_name, source_name};
use super::timeline_writer::{Origin, TimelineWriter};
use crate::fmt::{note_line, process_title};
use crate::model::Span;
use crate::output::Error;
use crate::pass::Pass;
use crate::timeline::{self, GpuCopy};
use proto::{
    CounterDescriptor, DebugAnnotation, ProcessDescriptor, ThreadDescriptor, TrackDescriptor, TrackEvent, Value,
};
use sequence::{PacketSequence, Track};

/// Linux gives no pid this large, so multiples of it keep processes with one pid apart.
const PID_SPAN: u32 = 1 << 22;
/// More kernels than this in one graph launch can only be damage.
const MOST_ARROWS: u32 = 1 << 20;
/// The arrows of a process's copies are numbered from here, above those of its launches.
const FIRST_COPY_ARROW: u64 = 1 << 43;
/// Of a struct, this many bytes are shown.
const MOST_BYTES_SHOWN: usize = 64;

pub(super) fn write(out: impl Write, pass: Pass<'_>, done: &mut Exported) -> Result<(), Error> {
    let (mut sequence, mut pids) = (PacketSequence::new(out), HashSet::new());
    let mut sites = CallSites::default();
    for (index, source) in pass.trace.sources.iter().enumerate() {
        let process = &source.process;
        let mut pid_shift = 0u32;
        while !pids.insert(process.pid.wrapping_add(pid_shift)) {
            // An odd step reaches every number, however many containers share a pid.
            pid_shift = pid_shift.wrapping_add(PID_SPAN + 1) & i32::MAX as u32;
        }
        let pid = process.pid.wrapping_add(pid_shift).cast_signed();
        let process_name = process_title(process);
        let root = sequence.track(TrackDescriptor {
            process: Some(ProcessDescriptor { pid, process_name }),
            ..TrackDescriptor::default()
        })?;
        let mut writer = ProcessWriter {
            sequence: &mut sequence,
            root,
            pid,
            pid_shift,
            first_arrow: (index as u64) << 44,
            offset_ns: timeline::offset_ns(pass.trace, process),
            threads: HashMap::new(),
            tracks: HashMap::new(),
            counters: HashMap::new(),
            copies: 0,
        };
        writer.write_process(pass, index, &mut sites, done)?;
    }
    Ok(())
}

/// Something whose slices may overlap, which those of one track may not.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Row {
    Stream { device: u32, stream: u32 },
    Ranges,
}

struct ProcessWriter<'a, W> {
    sequence: &'a mut PacketSequence<W>,
    root: Track,
    pid: i32,
    pid_shift: u32,
    first_arrow: u64,
    offset_ns: u64,
    threads: HashMap<u32, Track>,
    /// Each row's tracks, and when each is free from.
    tracks: HashMap<Row, Vec<(Track, u64)>>,
    counters: HashMap<String, Track>,
    copies: u64,
}

impl<W: Write> ProcessWriter<'_, W> {
    fn thread(&mut self, tid: u32) -> io::Result<Track> {
        if let Some(&track) = self.threads.get(&tid) {
            return Ok(track);
        }
        let track = self.sequence.track(TrackDescriptor {
            thread: Some(ThreadDescriptor {
                pid: self.pid,
                // A log may lack it, and Perfetto takes 0 for the idle task.
                tid: if tid == 0 { self.pid } else { tid.wrapping_add(self.pid_shift).cast_signed() },
                thread_name: "CUDA calls".into(),
            }),
            ..TrackDescriptor::default()
        })?;
        self.threads.insert(tid, track);
        Ok(track)
    }

    /// A track of the row that is free at `start_ns`. Perfetto draws tracks of one name as one.
    fn free_track(&mut self, row: Row, start_ns: u64, end_ns: u64) -> io::Result<Track> {
        let tracks = self.tracks.entry(row).or_default();
        if let Some((track, free_ns)) = tracks.iter_mut().find(|(_, free_ns)| *free_ns <= start_ns) {
            *free_ns = end_ns;
            return Ok(*track);
        }
        let track = self.sequence.track(TrackDescriptor {
            name: match row {
                Row::Stream { device, stream } => format!("GPU {device} stream {stream}"),
                Row::Ranges => "Ranges".into(),
            },
            parent_uuid: self.root,
            ..TrackDescriptor::default()
        })?;
        tracks.push((track, end_ns));
        Ok(track)
    }

    fn slice(&mut self, name: &str, start_ns: u64, length_ns: Option<u64>, event: TrackEvent) -> io::Result<()> {
        let start_ns = self.offset_ns.saturating_add(start_ns);
        let end_ns = length_ns.map(|length_ns| start_ns.saturating_add(length_ns));
        self.sequence.slice(name, start_ns, end_ns, event)
    }

    fn arrow(&self, id: LaunchId) -> u64 {
        self.first_arrow.wrapping_add(id)
    }

    fn note_annotations(&mut self, note: &Note, origin: &Origin<'_>) -> Vec<DebugAnnotation> {
        let mut all = vec![self.sequence.text("what", &note_line(note))];
        all.extend(origin_annotations(self.sequence, origin));
        all
    }

    fn annotations(&mut self, launch: &Launch<'_>, origin: &Origin<'_>) -> Vec<DebugAnnotation> {
        let (out, shape) = (&mut *self.sequence, launch.shape);
        let mut all = vec![
            out.value("id", Value::Unsigned(launch.id)),
            out.text("name", full_name(launch)),
            out.text("api", launch.api),
            out.text("grid", &Dims(shape.grid).to_string()),
            out.text("block", &Dims(shape.block).to_string()),
            out.value("shared_bytes", Value::Unsigned(shape.shared_bytes)),
            out.value("stream", Value::Unsigned(launch.stream.into())),
        ];
        all.extend(error_name(launch).map(|error| out.text("error", &error)));
        all.extend(launch.range.map(|range| out.text("range", range)));
        all.extend(origin_annotations(out, origin));
        all.extend(launch.gpu.map(|span| out.text("gpu_time_from", source_name(span.source))));
        if let Some(graph) = launch.graph {
            all.push(out.value("graph", Value::Unsigned(graph.id.into())));
            all.push(out.value("node", Value::Unsigned(graph.node.into())));
        }
        for (index, argument) in launch.arguments().enumerate() {
            let key = match argument.ty {
                Some(ty) => format!("arg {index} ({})", ty.short),
                None => format!("arg {index}"),
            };
            let value = argument.value().map(|value| match value {
                event::Value::Signed(value) => Value::Signed(value),
                event::Value::Unsigned(value) => Value::Unsigned(value),
                event::Value::Bool(value) => Value::Bool(value),
                event::Value::F32(value) => Value::Double(value.into()),
                event::Value::F64(value) => Value::Double(value),
                event::Value::Pointer(address) => Value::Pointer(address),
            });
            all.push(match value {
                Some(value) => out.value(&key, value),
                None => out.text(&key, &raw(&argument)),
            });
        }
        all
    }
}

impl<W: Write> TimelineWriter for ProcessWriter<'_, W> {
    fn launch(&mut self, launch: &Launch<'_>, origin: &Origin<'_>) -> io::Result<()> {
        let kernel = launch.kernel().short_name();
        let Some(span) = launch.gpu.filter(|_| !launch.failed()) else {
            // With nothing to draw on the GPU, the call itself carries the kernel.
            let event = TrackEvent {
                track_uuid: self.thread(launch.tid)?,
                debug_annotations: self.annotations(launch, origin),
                ..TrackEvent::default()
            };
            let name = match launch {
                Launch { captured: true, .. } => format!("capture {kernel}"),
                _ if launch.failed() => format!("failed launch {kernel}"),
                _ => format!("launch {kernel}"),
            };
            return self.slice(&name, launch.time_ns, launch.host_ns, event);
        };
        if launch.graph.is_none() {
            let call = TrackEvent {
                track_uuid: self.thread(launch.tid)?,
                flow_ids: vec![self.arrow(launch.id)],
                ..TrackEvent::default()
            };
            self.slice(launch.api, launch.time_ns, launch.host_ns, call)?;
        }
        let (device, stream) = (launch.device.unwrap_or(0), launch.stream);
        let event = TrackEvent {
            track_uuid: self.free_track(Row::Stream { device, stream }, span.start_ns, span.end_ns)?,
            terminating_flow_ids: vec![self.arrow(launch.id)],
            debug_annotations: self.annotations(launch, origin),
            ..TrackEvent::default()
        };
        self.slice(kernel, span.start_ns, Some(span.duration_ns()), event)
    }

    fn note(&mut self, note: &Note, copy: Option<GpuCopy<'_>>, origin: &Origin<'_>) -> io::Result<()> {
        let (name, length_ns) = match (&note.call, &note.body) {
            (Some(call), _) => (&*call.api, call.host_ns),
            (None, Body::Loss(_)) => ("loss", None),
            _ => return Ok(()),
        };
        let mut event = TrackEvent {
            track_uuid: if note.call.is_some() { self.thread(note.tid)? } else { self.root },
            debug_annotations: self.note_annotations(note, origin),
            ..TrackEvent::default()
        };
        if let Body::GraphLaunch(replay) = note.body {
            let nodes = 1..=replay.kernels.min(MOST_ARROWS);
            event.flow_ids = nodes.map(|nth| self.arrow(replay.id.saturating_add(nth.into()))).collect();
        }
        let Some(copy @ GpuCopy { transfer, device, span }) = copy else {
            return self.slice(name, note.time_ns, length_ns, event);
        };
        self.copies += 1;
        let arrow = self.arrow(FIRST_COPY_ARROW + self.copies);
        self.slice(name, note.time_ns, length_ns, TrackEvent { flow_ids: vec![arrow], ..event })?;
        let mut event = TrackEvent {
            track_uuid: self.free_track(Row::Stream { device, stream: transfer.stream }, span.start_ns, span.end_ns)?,
            terminating_flow_ids: vec![arrow],
            debug_annotations: self.note_annotations(note, origin),
            ..TrackEvent::default()
        };
        event.debug_annotations.push(self.sequence.value("bytes", Value::Unsigned(transfer.bytes)));
        self.slice(copy.name(), span.start_ns, Some(span.duration_ns()), event)
    }

    fn range(&mut self, span: &Span) -> io::Result<()> {
        let event = TrackEvent {
            track_uuid: if span.nests {
                self.thread(span.tid)?
            } else {
                self.free_track(Row::Ranges, span.start_ns, span.end_ns)?
            },
            ..TrackEvent::default()
        };
        self.slice(&span.name, span.start_ns, Some(span.end_ns - span.start_ns), event)
    }

    fn counter(&mut self, name: &str, time_ns: u64, bytes: u64) -> io::Result<()> {
        if !self.counters.contains_key(name) {
            let track = self.sequence.track(TrackDescriptor {
                name: name.into(),
                parent_uuid: self.root,
                counter: Some(CounterDescriptor { unit: proto::UNIT_SIZE_BYTES }),
                ..TrackDescriptor::default()
            })?;
            self.counters.insert(name.into(), track);
        }
        self.sequence.count(self.counters[name], self.offset_ns.saturating_add(time_ns), bytes)
    }
}

fn origin_annotations(out: &mut PacketSequence<impl Write>, origin: &Origin<'_>) -> Vec<DebugAnnotation> {
    let mut all = Vec::from_iter(origin.call_site.map(|site| out.text("call site", site)));
    if let Some(operators) = &origin.operators {
        all.extend([out.text("op", operators.op), out.text("ops", &operators.chain())]);
        all.extend(operators.op_inputs.as_ref().map(|inputs| out.text("op_inputs", inputs)));
    }
    all
}

/// `16 bytes: 00ff…`, in memory order.
fn raw(argument: &event::Argument<'_>) -> String {
    let size = argument.param.size;
    let Some(bytes) = argument.bytes else {
        return format!("{size} bytes");
    };
    let hex = hex_simd::encode_to_string(&bytes[..bytes.len().min(MOST_BYTES_SHOWN)], hex_simd::AsciiCase::Lower);
    format!("{size} bytes: {hex}{}", if bytes.len() > MOST_BYTES_SHOWN { "…" } else { "" })
}
