//! Lines for everything that is not a kernel launch.

use std::fmt::{self, Write};

use super::line::{write_moment, write_outcome};
use super::{Bytes, Duration, Escaped, ScannedBuffer};
use crate::event::{Body, Collective, Direction, Edge, EventUse, Image, Note, Process, StreamKind};
use crate::names::Names;

/// Whether a plain log prints this note: graph launches, losses, and whatever failed or is stuck.
pub fn is_listed(note: &Note) -> bool {
    matches!(note.body, Body::GraphLaunch(_) | Body::Loss(_) | Body::GpuTime(_) | Body::Scan(_))
        || matches!(&note.body, Body::Alloc(alloc) if alloc.is_tensor() && alloc.address == 0)
        || note.call.as_ref().is_some_and(|call| call.status != Some(0))
}

/// Appends a note's line and its newline.
pub fn write_note(out: &mut String, process: &Process, note: &Note) {
    if let Body::GraphLaunch(launch) = note.body {
        let _ = write!(out, "#{} ", launch.id);
    }
    write_moment(out, process, note.time_ns);
    if let Some(call) = &note.call {
        Escaped(&call.api).push_to(out);
        out.push(' ');
    }
    let _ = write_body(out, &note.body);
    out.truncate(out.trim_end_matches(' ').len());
    if let Some(call) = &note.call {
        if let (Some(ns), Body::Sync(_) | Body::Load(_) | Body::Copy(_)) = (call.host_ns, &note.body) {
            let _ = write!(out, " took {}", Duration(ns));
        }
        write_outcome(out, &call.api, call.status);
    }
    out.push('\n');
}

fn write_body(out: &mut String, body: &Body) -> fmt::Result {
    fn known(text: &Option<String>) -> Escaped<'_> {
        Escaped(text.as_deref().unwrap_or("unknown"))
    }
    match body {
        Body::Device(device) => write!(
            out,
            "device {}: {}, compute capability {}, driver {} (CUDA {})",
            device.device,
            known(&device.model),
            known(&device.compute_capability),
            known(&device.driver),
            known(&device.cuda),
        ),
        Body::Library(library) => write!(out, "library {}", Escaped(&library.path)),
        Body::Load(image) | Body::Error(image) => write_image(out, image),
        Body::GraphLaunch(launch) => {
            let plural = if launch.kernels == 1 { "" } else { "s" };
            let (graph, replay, kernels, stream) = (launch.graph, launch.replay, launch.kernels, launch.stream);
            write!(out, "graph {graph}, replay {replay}: {kernels} kernel{plural} on stream {stream}")
        }
        Body::Copy(copy) => {
            let direction = match copy.direction {
                Direction::HostToDevice => "host to device",
                Direction::DeviceToHost => "device to host",
                Direction::DeviceToDevice => "device to device",
                Direction::HostToHost => "host to host",
                Direction::Memset => "set",
                Direction::Unknown => "copied",
            };
            write!(out, "{} {direction} on stream {}", Bytes(copy.bytes), copy.stream)?;
            copy.gpu.iter().try_for_each(|span| write!(out, " ran {}", Duration(span.duration_ns())))
        }
        Body::Sync(wait) | Body::Query(wait) => match (wait.event, wait.stream) {
            (Some(event), Some(stream)) => write!(out, "for event {event} on stream {stream}"),
            (Some(event), None) => write!(out, "for event {event}"),
            (None, Some(stream)) => write!(out, "for stream {stream}"),
            (None, None) => Ok(()),
        },
        Body::Stream(stream) => {
            let kind = match stream.kind {
                StreamKind::Legacy => "the default stream",
                StreamKind::PerThread => "a thread's default stream",
                StreamKind::Blocking => "a blocking stream",
                StreamKind::NonBlocking => "a non-blocking stream",
                StreamKind::Unknown => "a stream",
            };
            write!(out, "stream {} is {kind}", stream.stream)?;
            stream.device.iter().try_for_each(|device| write!(out, " of device {device}"))
        }
        Body::EventRecord(used) => write!(out, "{} marks the work of {}", event_of(used), streams_of(used)),
        Body::StreamWait(used) => write!(out, "{} waits for {}", streams_of(used), event_of(used)),
        Body::StreamCapture(capture) => write!(out, "capture of stream {} {}", capture.stream, verb(capture.edge)),
        Body::ContextEnd(end) => match end.device {
            Some(device) => write!(out, "a context of device {device} ends"),
            None => write!(out, "a context ends"),
        },
        Body::Graph(graph) => {
            let edges: usize = graph.nodes.iter().map(|node| node.after.len()).sum();
            write!(out, "graph {}: kernel nodes {}, edges {edges}", graph.graph, graph.nodes.len())
        }
        Body::Alloc(alloc) if alloc.is_tensor() => {
            write!(out, "tensor ")?;
            alloc.tensor_type().iter().try_for_each(|ty| write!(out, "{ty} "))?;
            match alloc.address {
                0 => write!(out, "of {} is refused: out of memory", Bytes(alloc.bytes)),
                address => write!(out, "of {} at {address:#x}", Bytes(alloc.bytes)),
            }
        }
        Body::Alloc(alloc) => {
            write!(out, "{} at {:#x}", Bytes(alloc.bytes), alloc.address)?;
            alloc.name.iter().try_for_each(|name| write!(out, " ({})", Escaped(name)))
        }
        Body::Free(free) if free.tensor => write!(out, "tensor at {:#x} is freed", free.address),
        Body::Free(free) => write!(out, "{:#x}", free.address),
        Body::Range(range) => write!(out, "range \"{}\" {}", Escaped(&range.name), verb(range.edge)),
        Body::Communicator(it) => {
            write!(out, "communicator {}: rank {} of {}", it.communicator, it.rank, it.ranks)?;
            it.parent.iter().try_for_each(|parent| write!(out, ", made from {parent}"))
        }
        Body::CommunicatorCall(call) => write!(out, "communicator {}", call.communicator),
        Body::Collective(collective) => write_collective(out, collective),
        Body::Group(group) => write!(out, "group {} {}", group.group, verb(group.edge)),
        Body::Loss(loss) => match loss.count {
            Some(count) => write!(out, "loss of {count}: {}", Escaped(&loss.reason)),
            None => write!(out, "loss: {}", Escaped(&loss.reason)),
        },
        Body::GpuTime(time) => write!(out, "launch #{} ran {}", time.id, Duration(time.span.duration_ns())),
        Body::CopyTime(time) => write!(out, "copy {} ran {}", time.copy, Duration(time.span.duration_ns())),
        Body::Scan(scan) => {
            match scan.copy {
                Some(number) => write!(out, "scan of copy {number}")?,
                None => write!(out, "scan of launch #{}", scan.id)?,
            }
            scan.buffers.iter().try_for_each(|buffer| write!(out, " [{}]", ScannedBuffer(buffer)))
        }
        Body::Stack(stack) => write!(out, "stack {}", stack.id),
        Body::Operator(operator) => write!(out, "operator {}: {}", operator.id, Escaped(&operator.to_string())),
        Body::Marks(marks) => {
            out.push_str("finished on the GPU:");
            let mut streams = marks.streams.iter();
            streams.try_for_each(|mark| write!(out, " #{} on stream {};", mark.finished_id, mark.stream))
        }
        Body::Fault(fault) => write!(out, "fault dump: {} in {}", known(&fault.exception), known(&fault.symbol)),
        Body::End => write!(out, "exit"),
        Body::CommandEnd(end) => write!(out, "the command {end}"),
        Body::Unknown => Ok(()),
    }
}

fn write_collective(out: &mut String, call: &Collective) -> fmt::Result {
    write!(out, "{call}: ")?;
    match call.sequence {
        Some(sequence) => write!(out, "#{sequence} of")?,
        None => out.push_str(if call.captured { "captured on" } else { "on" }),
    }
    write!(out, " communicator {}, stream {}", call.communicator, call.stream)?;
    call.group.iter().try_for_each(|group| write!(out, ", group {group}"))?;
    call.launches.iter().try_for_each(|id| write!(out, ", launch #{id}"))
}

fn verb(edge: Edge) -> &'static str {
    if edge == Edge::Start { "starts" } else { "ends" }
}

fn event_of(used: &EventUse) -> String {
    used.event.map_or_else(|| "an event whose recording was not seen".to_owned(), |event| format!("event {event}"))
}

fn streams_of(used: &EventUse) -> String {
    match (used.stream, used.context) {
        (Some(stream), _) => format!("stream {stream}"),
        (None, Some(context)) => format!("context {context}"),
        (None, None) => "its context".to_owned(),
    }
}

fn write_image(out: &mut String, image: &Image) -> fmt::Result {
    if let Some(symbol) = &image.symbol {
        write!(out, "{} ", Escaped(&Names::of(symbol).short))?;
    }
    if let Some(module) = image.module {
        write!(out, "module {module} ")?;
    }
    if let Some(object) = &image.object {
        write!(out, "from {} ", Escaped(object))?;
    }
    if !image.architectures.is_empty() {
        write!(out, "({})", Escaped(&image.architectures.join(", ")))?;
    }
    Ok(())
}
