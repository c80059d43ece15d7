//! Chrome's trace JSON, in the dialect of PyTorch's profiler, which HolisticTraceAnalysis reads.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::{self, Write};

use cudatrace_trace::event::{Body, Direction, Launch, Note, Process};
use serde::Serialize;
use serde_json::json;

use super::call_sites::CallSites;
use super::launches::{Exported, error_name, full_name, source_name};
use super::timeline_writer::{Origin, TimelineWriter};
use crate::fmt::{call_parts, note_line, process_title};
use crate::model::Span;
use crate::output::Error;
use crate::pass::Pass;
use crate::timeline::{self, GpuCopy};

/// HolisticTraceAnalysis knows a launch by this name alone; the real call goes in `args.api`.
const LAUNCH: &str = "cudaLaunchKernel";
const GRAPH_LAUNCH: &str = "cudaGraphLaunch";
/// HolisticTraceAnalysis keeps event numbers in the narrowest type that holds the correlations, and
/// events outnumber them. Starting here makes that type 32 bits wide.
const FIRST_CORRELATION: u64 = 100_000;
/// A device is drawn as a process, numbered above any real pid.
const FIRST_DEVICE_PID: u64 = 1 << 22;

/// Writes the file of one rank, whose processes are at `indices`.
pub(super) fn write(
    out: &mut impl Write,
    pass: Pass<'_>,
    rank: u32,
    indices: &[usize],
    done: &mut Exported,
) -> Result<(), Error> {
    // HolisticTraceAnalysis finds the rank with a pattern that needs the space.
    write!(
        out,
        "{{\"schemaVersion\": 1,\n\"distributedInfo\": {{\"rank\": {rank}}},\n\"displayTimeUnit\": \"ms\",\n\
         \"baseTimeNanoseconds\": {},\n\"traceEvents\": [",
        timeline::origin_unix_ns(pass.trace)
    )?;
    let mut file = File { out: &mut *out, separator: "\n", correlation: FIRST_CORRELATION };
    let mut sites = CallSites::default();
    for &index in indices {
        let process = &pass.trace.sources[index].process;
        file.name("process_name", (process.pid.into(), 0), &process_title(process))?;
        let mut writer = ProcessWriter {
            file: &mut file,
            process,
            first_device_pid: FIRST_DEVICE_PID + ((index as u64) << 8),
            offset_ns: timeline::offset_ns(pass.trace, process),
            streams: HashSet::new(),
            replay: None,
        };
        writer.write_process(pass, index, &mut sites, done)?;
    }
    Ok(writeln!(out, "\n]}}")?)
}

/// A pid and a tid.
type Track = (u64, u32);

/// Nanoseconds as microseconds, with no digit lost to a float.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

struct File<W> {
    out: W,
    separator: &'static str,
    /// The last number that joined a call to its kernels.
    correlation: u64,
}

impl<W: Write> File<W> {
    /// Writes an event up to its last fields.
    fn open(&mut self, phase: char, name: &str, (pid, tid): Track) -> io::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        write!(self.out, r#"{separator}{{"ph":"{phase}","pid":{pid},"tid":{tid},"name":"#)?;
        Ok(serde_json::to_writer(&mut self.out, name)?)
    }

    fn close(&mut self, args: &impl Serialize) -> io::Result<()> {
        self.out.write_all(br#","args":"#)?;
        serde_json::to_writer(&mut self.out, args)?;
        self.out.write_all(b"}")
    }

    fn name(&mut self, what: &str, track: Track, name: &str) -> io::Result<()> {
        self.open('M', what, track)?;
        self.out.write_all(br#","ts":0"#)?;
        self.close(&json!({ "name": name }))
    }
}

#[derive(Serialize)]
struct CallArgs<'a> {
    correlation: u64,
    api: &'a str,
    id: u64,
    kernel: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(flatten)]
    origin: &'a Origin<'a>,
}

/// PyTorch's names, where it has one.
#[derive(Serialize)]
struct KernelArgs<'a> {
    correlation: u64,
    device: u32,
    stream: u32,
    grid: [u32; 3],
    block: [u32; 3],
    #[serde(rename = "shared memory")]
    shared_bytes: u64,
    #[serde(rename = "registers per thread", skip_serializing_if = "Option::is_none")]
    registers: Option<u32>,
    id: u64,
    gpu_time_from: &'static str,
    arguments: &'a str,
    #[serde(flatten)]
    origin: &'a Origin<'a>,
}

#[derive(Serialize)]
struct NoteArgs<'a> {
    correlation: u64,
    what: &'a str,
    #[serde(flatten)]
    origin: &'a Origin<'a>,
}

#[derive(Serialize)]
struct CopyArgs<'a> {
    device: u32,
    stream: u32,
    bytes: u64,
    #[serde(rename = "memory bandwidth (GB/s)")]
    bandwidth: f64,
    #[serde(flatten)]
    call: &'a NoteArgs<'a>,
}

struct ProcessWriter<'a, W> {
    file: &'a mut File<W>,
    process: &'a Process,
    first_device_pid: u64,
    offset_ns: u64,
    /// Those that have been named.
    streams: HashSet<Track>,
    /// The correlation of the graph launch whose kernels come next.
    replay: Option<u64>,
}

impl<W: Write> ProcessWriter<'_, W> {
    fn thread(&self, tid: u32) -> Track {
        (self.process.pid.into(), tid)
    }

    fn stream(&mut self, device: u32, stream: u32) -> io::Result<Track> {
        let track = (self.first_device_pid + u64::from(device % 256), stream);
        if self.streams.insert(track) {
            let title = format!("GPU {device} ({})", process_title(self.process));
            self.file.name("process_name", (track.0, 0), &title)?;
            self.file.name("thread_name", track, &format!("stream {stream}"))?;
        }
        Ok(track)
    }

    fn at(&self, time_ns: u64) -> Micros {
        Micros(self.offset_ns.saturating_add(time_ns))
    }

    fn next_correlation(&mut self) -> u64 {
        self.file.correlation += 1;
        self.file.correlation
    }

    fn slice(
        &mut self,
        (category, name): (&str, &str),
        track: Track,
        (start_ns, length_ns): (u64, u64),
        args: &impl Serialize,
    ) -> io::Result<()> {
        let (start, length) = (self.at(start_ns), Micros(length_ns));
        self.file.open('X', name, track)?;
        write!(self.file.out, r#","cat":"{category}","ts":{start},"dur":{length}"#)?;
        self.file.close(args)
    }

    /// One end of the arrow from a call to its kernel: `s` starts it and `f` finishes it.
    fn arrow(&mut self, end: char, id: u64, track: Track, time_ns: u64) -> io::Result<()> {
        let time = self.at(time_ns);
        self.file.open(end, "ac2g", track)?;
        write!(self.file.out, r#","cat":"ac2g","id":{id},"ts":{time},"bp":"e"}}"#)
    }

    /// Writes a launch's call, and returns its correlation.
    fn call(&mut self, launch: &Launch<'_>, origin: &Origin<'_>) -> io::Result<u64> {
        let error = error_name(launch);
        let args = CallArgs {
            correlation: self.next_correlation(),
            api: launch.api,
            id: launch.id,
            kernel: launch.kernel().short_name(),
            error: error.as_deref(),
            origin,
        };
        let name = match launch {
            Launch { captured: true, .. } => "capture into a graph",
            _ if launch.failed() => "failed launch",
            _ => LAUNCH,
        };
        let when = (launch.time_ns, launch.host_ns.unwrap_or(0));
        self.slice(("cuda_runtime", name), self.thread(launch.tid), when, &args)?;
        Ok(args.correlation)
    }

    /// Draws on its stream the copy that `note`'s call made.
    fn copy(&mut self, note: &Note, copy: GpuCopy<'_>, call: &NoteArgs<'_>) -> io::Result<()> {
        let GpuCopy { transfer, device, span } = copy;
        let stream = self.stream(device, transfer.stream)?;
        let bandwidth = transfer.bytes as f64 / span.duration_ns().max(1) as f64;
        let args = CopyArgs { device, stream: transfer.stream, bytes: transfer.bytes, bandwidth, call };
        let category = if transfer.direction == Direction::Memset { "gpu_memset" } else { "gpu_memcpy" };
        self.slice((category, copy.name()), stream, (span.start_ns, span.duration_ns()), &args)?;
        self.arrow('s', call.correlation, self.thread(note.tid), note.time_ns)?;
        self.arrow('f', call.correlation, stream, span.start_ns)
    }
}

impl<W: Write> TimelineWriter for ProcessWriter<'_, W> {
    fn launch(&mut self, launch: &Launch<'_>, origin: &Origin<'_>) -> io::Result<()> {
        let thread = self.thread(launch.tid);
        let correlation = match self.replay.filter(|_| launch.graph.is_some()) {
            Some(replay) => replay,
            None => self.call(launch, origin)?,
        };
        let Some(span) = launch.gpu.filter(|_| !launch.failed()) else {
            return Ok(());
        };
        let device = launch.device.unwrap_or(0);
        let stream = self.stream(device, launch.stream)?;
        let static_shared = launch.kernel().facts.static_shared_bytes.unwrap_or(0);
        let mut call = String::new();
        let args = KernelArgs {
            correlation,
            device,
            stream: launch.stream,
            grid: launch.shape.grid,
            block: launch.shape.block,
            shared_bytes: launch.shape.shared_bytes.saturating_add(static_shared.into()),
            registers: launch.kernel().facts.registers,
            id: launch.id,
            gpu_time_from: source_name(span.source),
            arguments: call_parts(&mut call, launch).1,
            origin,
        };
        self.slice(("kernel", full_name(launch)), stream, (span.start_ns, span.duration_ns()), &args)?;
        // An arrow has one end, so each kernel of a graph needs its own.
        let arrow = match launch.graph {
            Some(_) => self.next_correlation(),
            None => correlation,
        };
        self.arrow('s', arrow, thread, launch.time_ns)?;
        self.arrow('f', arrow, stream, span.start_ns)
    }

    fn note(&mut self, note: &Note, copy: Option<GpuCopy<'_>>, origin: &Origin<'_>) -> io::Result<()> {
        let thread = self.thread(note.tid);
        match (&note.body, &note.call) {
            (body, Some(call)) => {
                let correlation = self.next_correlation();
                let is_replay = matches!(body, Body::GraphLaunch(_));
                self.replay = is_replay.then_some(correlation);
                let name = if is_replay { GRAPH_LAUNCH } else { &call.api };
                let args = NoteArgs { correlation, what: &note_line(note), origin };
                self.slice(("cuda_runtime", name), thread, (note.time_ns, call.host_ns.unwrap_or(0)), &args)?;
                copy.map_or(Ok(()), |copy| self.copy(note, copy, &args))
            }
            (Body::Loss(_), None) => {
                let time = self.at(note.time_ns);
                self.file.open('i', "loss", thread)?;
                write!(self.file.out, r#","s":"p","ts":{time}"#)?;
                self.file.close(&json!({ "what": note_line(note) }))
            }
            _ => Ok(()),
        }
    }

    fn range(&mut self, span: &Span) -> io::Result<()> {
        // Slices on one track must nest, so a range that is no thread's goes on one of its own.
        let track = self.thread(if span.nests { span.tid } else { 0 });
        let when = (span.start_ns, span.end_ns - span.start_ns);
        self.slice(("user_annotation", &span.name), track, when, &json!({}))
    }

    fn counter(&mut self, name: &str, time_ns: u64, bytes: u64) -> io::Result<()> {
        let time = self.at(time_ns);
        self.file.open('C', name, self.thread(0))?;
        write!(self.file.out, r#","ts":{time}"#)?;
        self.file.close(&json!({ "bytes": bytes }))
    }
}
