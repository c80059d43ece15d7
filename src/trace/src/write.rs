//! Turns events into a process's file, from outside a traced process.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;

use zerocopy::IntoBytes;

use crate::event::{
    Body, Event, GpuSpan, Kernel, KernelFacts, Launch, LaunchId, Note, Operator, Process, Scan, Stack, Transfer,
};
use crate::format::record::{self, Outcome, config, kind};
use crate::format::{BlockHeader, CHUNK_LEN, Encoder, Entry, FileHeader, NotePayload, Stamp, block, flag, scan};

/// Events belong in order of id, each note before the launch of its `next_id`. Any other order is
/// stored whole too, but costs the reader a buffer for each step back.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    apis: HashMap<Box<str>, u16>,
    kernels: HashMap<KernelFacts, u32>,
    /// The same by address, which is cheaper to hash; holding the kernel keeps the address its own.
    kernel_addresses: HashMap<usize, (Arc<Kernel>, u32)>,
    stacks: HashSet<u32>,
    operators: HashSet<u32>,
    events: Encoder<Vec<u8>>,
    header: BlockHeader,
    /// The thread, id and time of the chunk's last anchor.
    anchor: Option<(u32, LaunchId, u64)>,
    slots: HashMap<[u8; size_of::<record::Shape>()], u16>,
    last_order: (LaunchId, bool),
    times: Encoder<Vec<u8>>,
    times_header: BlockHeader,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, process: &Process) -> io::Result<Self> {
        out.write_all(FileHeader::default().as_bytes())?;
        out.write_all(&Entry::Process(process.clone()).to_block())?;
        Ok(Self::of_blocks(out))
    }

    /// Writes blocks alone, each with one call of `write_all`.
    pub(crate) fn of_blocks(out: W) -> Self {
        let sealed = BlockHeader::new(block::SEALED);
        Self {
            out,
            apis: HashMap::new(),
            kernels: HashMap::new(),
            kernel_addresses: HashMap::new(),
            stacks: HashSet::new(),
            operators: HashSet::new(),
            events: Encoder::new(Vec::new()),
            header: BlockHeader { lane: 1, ..sealed },
            anchor: None,
            slots: HashMap::new(),
            last_order: (0, false),
            times: Encoder::new(Vec::new()),
            times_header: BlockHeader { flags: flag::TIMES, first_id: u64::MAX, ..sealed },
        }
    }

    pub fn launch(&mut self, launch: &Launch<'_>) -> io::Result<()> {
        let values = launch.args.filter(|args| args.len() <= crate::event::MAX_ARGUMENT_BYTES);
        let config = record::Config::new(self.kernel(launch.kernel())?, launch.shape)
            .with(config::CAPTURED, launch.captured)
            .with(config::VALUES, values.is_some());
        let (api, stream, device) = (self.api(launch.api)?, launch.stream, launch.device.into());
        let mut shape = record::Shape { slot: 0, api, stream, device, config };
        self.define(Event::Launch(launch))?;
        if let Some(span) = launch.gpu {
            self.gpu_time(launch.id, span)?;
        }
        if let Some(buffers) = launch.buffers {
            self.scan(&Scan { id: launch.id, copy: None, buffers: buffers.to_vec() })?;
        }
        let args = values.unwrap_or_default();
        let label = launch.range.map(|label| &label.as_bytes()[..label.len().min(16 << 10)]);
        let room = args.len() + label.map_or(0, |label| label.len() + 32);
        let stamp = self.stamp(launch.tid, (launch.id, true), launch.time_ns, room)?;

        let unused = self.slots.len() as u16;
        shape.slot = *self.slots.entry(zerocopy::transmute!(shape)).or_insert(unused);
        if shape.slot == unused {
            self.events.plain(kind::SHAPE, &shape, &[]);
        }
        self.events.origin(launch.stack, launch.op);
        if let Some(place) = launch.graph {
            let place = record::Place { graph: place.id, node: place.node, replay: place.replay.into() };
            self.events.plain(kind::PLACE, &place, &[]);
        }
        if let Some(label) = label {
            self.events.plain(kind::LABEL, &record::Text { len: label.len() as u16, ..Default::default() }, label);
        }
        let (open, payload) = self.events.timed(kind::LAUNCH, shape.slot, stamp, args.len());
        payload[..args.len()].copy_from_slice(args);
        if let Some(status) = launch.status {
            self.events.finish(open, Outcome::new(status, launch.host_ns));
        }
        Ok(())
    }

    pub fn note(&mut self, note: &Note) -> io::Result<()> {
        if let Body::Copy(Transfer { number: copy @ Some(_), buffer: Some(buffer), .. }) = note.body {
            self.scan(&Scan { id: note.next_id, copy, buffers: vec![buffer] })?;
        }
        let order = match &note.body {
            Body::Scan(scan) => return self.scan(scan),
            Body::GpuTime(time) => return self.gpu_time(time.id, time.span),
            Body::CopyTime(time) => return self.times_from(time.from_id, 0).map(|times| times.copy_time(time)),
            Body::Stack(stack) => return self.stack(stack),
            Body::Operator(operator) => return self.operator(operator),
            Body::Unknown => return Ok(()),
            Body::Device(_)
            | Body::Library(_)
            | Body::Loss(_)
            | Body::Marks(_)
            | Body::Fault(_)
            | Body::End
            | Body::CommandEnd(_) => None,
            Body::Stream(_) | Body::Graph(_) | Body::Communicator(_) => None,
            Body::GraphLaunch(launch) => Some((launch.id, true)),
            _ => Some((note.next_id, false)),
        };
        self.define(Event::Note(note))?;
        let payload = NotePayload::of(&note.body);
        let Some(order) = order.filter(|_| payload.stored_len() <= NotePayload::MAX_LEN) else {
            return self.entry(&Entry::Note { note: note.clone() });
        };
        let api = note.call.as_ref().map_or(Ok(0), |call| self.api(&call.api))?;
        let stamp = self.stamp(note.tid, order, note.time_ns, payload.stored_len())?;
        self.events.origin(note.stack.as_ref(), note.op.as_ref());
        let open = self.events.note(api, stamp, &payload);
        match &note.call {
            Some(call) => {
                call.status.iter().for_each(|&code| self.events.finish(open, Outcome::new(code, call.host_ns)))
            }
            None => self.events.finish(open, Outcome::new(0, None)),
        }
        Ok(())
    }

    /// Writes out what is buffered and frees the buffers. Writing may go on.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.seal_events()?;
        self.seal_times()?;
        *self.events.buffer() = Vec::new();
        *self.times.buffer() = Vec::new();
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.out)
    }

    fn gpu_time(&mut self, id: LaunchId, span: GpuSpan) -> io::Result<()> {
        self.times_from(id, 0).map(|times| times.gpu_time(id, span))
    }

    fn scan(&mut self, found: &Scan) -> io::Result<()> {
        let mut stored = Vec::new();
        scan::encode(found, &mut stored);
        self.times_from(found.id, stored.len()).map(|times| times.plain(kind::SCAN, &(), &stored))
    }

    /// A chunk with room for a result that readers need from this id on.
    fn times_from(&mut self, id: LaunchId, room: usize) -> io::Result<&mut Encoder<Vec<u8>>> {
        self.times.buffer().resize(CHUNK_LEN, 0);
        if !self.times.has_room(room) {
            self.seal_times()?;
        }
        self.times_header.first_id = self.times_header.first_id.min(id);
        Ok(&mut self.times)
    }

    /// Makes room for a record, in a lane where it is in order, behind an anchor that reaches it.
    fn stamp(&mut self, tid: u32, order: (LaunchId, bool), time_ns: u64, room: usize) -> io::Result<Stamp> {
        self.events.buffer().resize(CHUNK_LEN, 0);
        let steps_back = order < std::mem::replace(&mut self.last_order, order);
        if steps_back || !self.events.has_room(room) {
            self.seal_events()?;
        }
        if steps_back {
            self.header = BlockHeader { lane: self.header.lane + 1, sequence: 0, ..self.header };
        }
        let reached = self.anchor.filter(|anchor| anchor.0 == tid).and_then(|(_, id, ns)| {
            let id_offset = order.0.checked_sub(id)?.try_into().ok()?;
            Some(Stamp { id_offset, ticks: time_ns.checked_sub(ns)?.try_into().ok()? })
        });
        Ok(reached.unwrap_or_else(|| {
            self.events.anchor(tid, order.0, time_ns, 1.0);
            self.anchor = Some((tid, order.0, time_ns));
            Stamp::default()
        }))
    }

    fn seal_events(&mut self) -> io::Result<()> {
        self.anchor = None;
        self.slots.clear();
        seal(&mut self.out, &mut self.events, &mut self.header)
    }

    fn seal_times(&mut self) -> io::Result<()> {
        seal(&mut self.out, &mut self.times, &mut self.times_header)?;
        self.times_header.first_id = u64::MAX;
        Ok(())
    }

    fn api(&mut self, name: &str) -> io::Result<u16> {
        if let Some(&id) = self.apis.get(name) {
            return Ok(id);
        }
        let id =
            u16::try_from(self.apis.len() + 1).map_err(|_| io::Error::other("more than 65,535 different calls"))?;
        self.entry(&Entry::Apis { first: id, names: vec![name.to_owned()] })?;
        self.apis.insert(name.into(), id);
        Ok(id)
    }

    fn kernel(&mut self, kernel: &Arc<Kernel>) -> io::Result<u32> {
        let address = Arc::as_ptr(kernel) as usize;
        if let Some(&(_, id)) = self.kernel_addresses.get(&address) {
            return Ok(id);
        }
        let unused = self.kernels.len() as u32 + 1;
        let id = *self.kernels.entry(kernel.facts.clone()).or_insert(unused);
        if id == unused {
            self.entry(&Entry::Kernel { id, facts: kernel.facts.clone() })?;
            self.kernel_addresses.insert(address, (kernel.clone(), id));
        }
        Ok(id)
    }

    /// Writes what an event refers to by number.
    fn define(&mut self, event: Event<'_>) -> io::Result<()> {
        event.stack().map_or(Ok(()), |stack| self.stack(stack))?;
        event.op().map_or(Ok(()), |op| self.operator(op))
    }

    fn operator(&mut self, operator: &Operator) -> io::Result<()> {
        let new = Vec::from_iter(operator.outwards().take_while(|it| self.operators.insert(it.id)));
        new.into_iter().rev().try_for_each(|operator| self.entry(&Entry::Operator(operator.clone())))
    }

    fn stack(&mut self, stack: &Stack) -> io::Result<()> {
        if self.stacks.insert(stack.id) { self.entry(&Entry::Stack(stack.clone())) } else { Ok(()) }
    }

    fn entry(&mut self, entry: &Entry) -> io::Result<()> {
        self.out.write_all(&entry.to_block())
    }
}

fn seal(out: &mut impl Write, chunk: &mut Encoder<Vec<u8>>, header: &mut BlockHeader) -> io::Result<()> {
    if chunk.used() > 0 {
        out.write_all(&header.frame(chunk.records()))?;
        header.sequence += 1;
        chunk.clear();
    }
    Ok(())
}
