//! Lays records into a chunk. Callers check for room first; running out is a bug and panics.

use std::mem::offset_of;
use std::sync::Arc;

use zerocopy::{Immutable, IntoBytes};

use super::collective::StoredCollective;
use super::record::{self, Anchor, Maybe, Outcome, Timed, kind};
use crate::event::{
    Alloc, Body, Collective, CopyTime, Edge, EventUse, GpuSpan, GraphLaunch, LaunchId, Note, Operator, Stack,
    TimeSource, Wait,
};

/// A timed record's place relative to the anchor before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub id_offset: u16,
    pub ticks: u32,
}

/// A timed record whose outcome is still to be filled in.
#[derive(Clone, Copy, Debug)]
pub struct Open(usize);

#[derive(Debug)]
pub struct Encoder<B> {
    buffer: B,
    used: usize,
}

impl<B: AsMut<[u8]> + AsRef<[u8]>> Encoder<B> {
    /// Enough for what may precede a timed record's payload: an anchor, a shape, a stack, an operator,
    /// a place and the record's own start.
    pub const OVERHEAD: usize = 192;

    pub fn new(buffer: B) -> Self {
        Self { buffer, used: 0 }
    }

    #[inline(always)]
    pub fn has_room(&self, payload_len: usize) -> bool {
        self.used + Self::OVERHEAD + payload_len <= self.buffer.as_ref().len()
    }

    #[inline(always)]
    pub fn used(&self) -> usize {
        self.used
    }

    pub fn records(&self) -> &[u8] {
        &self.buffer.as_ref()[..self.used]
    }

    #[inline(always)]
    pub fn buffer(&mut self) -> &mut B {
        &mut self.buffer
    }

    pub fn clear(&mut self) {
        self.used = 0;
    }

    /// An untimed record: `fields`, then `tail`.
    #[inline(always)]
    pub fn plain(&mut self, kind: u8, fields: &(impl IntoBytes + Immutable), tail: &[u8]) {
        let len = 4 + size_of_val(fields) + tail.len();
        let (head, rest) = self.take(len).split_at_mut(4);
        head.copy_from_slice(&record::head(kind, len).to_le_bytes());
        fill(rest, fields.as_bytes(), tail, 0);
    }

    pub fn anchor(&mut self, tid: u32, id: LaunchId, time_ns: u64, ns_per_tick: f64) {
        let anchor = Anchor { tid, id: id.into(), time_ns: time_ns.into(), ns_per_tick: ns_per_tick.into() };
        self.plain(kind::ANCHOR, &anchor, &[]);
    }

    /// Says where the next timed record's call was made from.
    pub fn origin(&mut self, stack: Option<&Arc<Stack>>, op: Option<&Arc<Operator>>) {
        if let Some(stack) = stack {
            self.plain(kind::STACK, &stack.id, &[]);
        }
        if let Some(op) = op {
            self.plain(kind::OPERATOR, &op.id, &[]);
        }
    }

    pub fn gpu_time(&mut self, id: LaunchId, span: GpuSpan) {
        let time = record::Time {
            id: id.into(),
            start_ns: span.start_ns.into(),
            end_ns: span.end_ns.into(),
            from_events: (span.source == TimeSource::Events).into(),
        };
        self.plain(kind::GPU_TIME, &time, &[]);
    }

    pub fn copy_time(&mut self, time: &CopyTime) {
        let timing = record::CopyTiming::new(Some(time.copy), Some(time.span));
        self.plain(kind::COPY_TIME, &record::CopyTime { from_id: time.from_id.into(), timing }, &[]);
    }

    /// Starts a pending timed record, and returns the room for its payload, rounded up to 4 bytes.
    #[inline(always)]
    pub fn timed(&mut self, kind: u8, tag: u16, stamp: Stamp, payload_len: usize) -> (Open, &mut [u8]) {
        let (open, len) = (Open(self.used), size_of::<Timed>() + payload_len);
        let (start, payload) = self.take(len).split_at_mut(size_of::<Timed>());
        let (id_offset, ticks) = (stamp.id_offset, stamp.ticks);
        let timed = Timed { head: record::head(kind, len), tag, id_offset, ticks, outcome: Outcome::PENDING.0.into() };
        start.copy_from_slice(timed.as_bytes());
        (open, payload)
    }

    pub fn note(&mut self, api: u16, stamp: Stamp, payload: &NotePayload<'_>) -> Open {
        let (open, room) = self.timed(payload.kind, api, stamp, payload.stored_len());
        fill(room, &payload.fields[..payload.fields_len], &payload.tail, b' ');
        open
    }

    #[inline(always)]
    pub fn finish(&mut self, open: Open, outcome: Outcome) {
        let at = open.0 + offset_of!(Timed, outcome);
        self.buffer.as_mut()[at..at + 8].copy_from_slice(&outcome.0.to_le_bytes());
    }

    /// Stores a pending collective's fields, as far as they are known. Returns where in the chunk they end.
    #[inline]
    pub fn set_collective(&mut self, open: Open, collective: &Collective) -> usize {
        let (at, stored) = (open.0 + size_of::<Timed>(), StoredCollective::new(collective));
        self.buffer.as_mut()[at..at + size_of_val(&stored)].copy_from_slice(stored.as_bytes());
        at + size_of_val(&stored)
    }

    pub fn void(&mut self, open: Open) {
        self.buffer.as_mut()[open.0] = kind::VOID;
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> &mut [u8] {
        let start = self.used;
        self.used += (len + 3) & !3;
        &mut self.buffer.as_mut()[start..self.used]
    }
}

impl Open {
    /// Where the record starts in its chunk.
    pub fn offset(self) -> usize {
        self.0
    }
}

#[inline(always)]
fn fill(room: &mut [u8], fields: &[u8], tail: &[u8], padding: u8) {
    let (for_fields, rest) = room.split_at_mut(fields.len());
    let (for_tail, for_padding) = rest.split_at_mut(tail.len());
    for_fields.copy_from_slice(fields);
    for_tail.copy_from_slice(tail);
    for_padding.fill(padding);
}

const MAX_FIELDS_LEN: usize = size_of::<StoredCollective>() + size_of::<record::Place>();
const _: () = assert!(size_of::<record::Transfer>() + size_of::<record::TimedSpans>() <= MAX_FIELDS_LEN);

/// A note's body in its stored form: fixed fields for the frequent ones, JSON for the rest.
#[derive(Debug)]
pub struct NotePayload<'a> {
    kind: u8,
    fields: [u8; MAX_FIELDS_LEN],
    fields_len: usize,
    tail: std::borrow::Cow<'a, [u8]>,
}

impl<'a> NotePayload<'a> {
    /// A larger payload fits no chunk, and belongs in the dictionary.
    pub const MAX_LEN: usize = 48 << 10;

    pub fn of(body: &'a Body) -> Self {
        fn index<T: PartialEq>(table: &[T], value: T) -> usize {
            table.iter().position(|known| *known == value).unwrap_or(0)
        }
        match body {
            Body::GraphLaunch(launch) => Self::replay(launch, 0, 0),
            Body::Copy(copy) => {
                let transfer = record::Transfer {
                    bytes: copy.bytes.into(),
                    from: copy.from.unwrap_or(0).into(),
                    to: copy.to.unwrap_or(0).into(),
                    stream: copy.stream,
                    direction: index(&record::DIRECTIONS, copy.direction) as u16,
                    blocking: copy.blocking.into(),
                };
                let [from, to] = [copy.from_span, copy.to_span].map(|span| span.unwrap_or(0).into());
                let (payload, spans) = (Self::fixed(kind::COPY, &transfer), record::Spans { from, to });
                if copy.number.is_none() && copy.gpu.is_none() {
                    return payload.appending(&spans);
                }
                payload.appending(&record::TimedSpans { spans, timing: record::CopyTiming::new(copy.number, copy.gpu) })
            }
            Body::Collective(collective) => {
                let payload = Self::fixed(kind::COLLECTIVE, &StoredCollective::new(collective));
                match collective.graph {
                    Some(at) => {
                        payload.appending(&record::Place { graph: at.id, node: at.node, replay: at.replay.into() })
                    }
                    None => payload,
                }
            }
            Body::Group(it) => {
                Self::fixed(kind::GROUP, &record::Group { group: it.group, is_end: (it.edge == Edge::End).into() })
            }
            Body::Sync(wait) => Self::wait(kind::SYNC, wait),
            Body::Query(wait) => Self::wait(kind::QUERY, wait),
            Body::EventRecord(used) => Self::event_use(kind::EVENT_RECORD, used),
            Body::StreamWait(used) => Self::event_use(kind::STREAM_WAIT, used),
            Body::Alloc(alloc) if alloc.is_tensor() => Self::tensor(alloc),
            Body::Alloc(alloc) if alloc.name.is_none() => Self::fixed(
                kind::ALLOC,
                &record::Alloc {
                    address: alloc.address.into(),
                    bytes: alloc.bytes.into(),
                    memory: index(&record::MEMORIES, alloc.memory) as u32,
                    device: alloc.device.into(),
                    stream: alloc.stream.into(),
                },
            )
            .appending(&Maybe::from(alloc.context)),
            Body::Free(free) => Self::fixed(
                if free.tensor { kind::TENSOR_FREE } else { kind::FREE },
                &record::Free {
                    address: free.address.into(),
                    bytes: free.bytes.unwrap_or(0).into(),
                    stream: free.stream.into(),
                },
            ),
            Body::Range(range) if range.name.len() < Self::MAX_LEN => {
                let end = if range.edge == Edge::End { record::range::END } else { 0 };
                let flags = end | if range.thread { record::range::THREAD } else { 0 };
                let text = record::Text { number: range.range.into(), len: range.name.len() as u16, flags };
                Self { tail: range.name.as_bytes().into(), ..Self::fixed(kind::RANGE, &text) }
            }
            _ => Self::json(kind::JSON, body),
        }
    }

    /// A replay whose kernels are those of dictionary entry `entry`, `patched` of them patched.
    pub fn replay(launch: &GraphLaunch, entry: u32, patched: u32) -> Self {
        let replay = record::Replay {
            graph: launch.graph,
            entry,
            replay: launch.replay.into(),
            kernels: launch.kernels,
            patched,
            stream: launch.stream,
            device: launch.device.into(),
        };
        Self::fixed(kind::REPLAY, &replay)
    }

    /// Adds to a replay the entry that lists its collectives, and where their counters stood.
    pub fn with_collectives(self, entry: u32, counters: &'a [u64]) -> Self {
        Self { tail: counters.as_bytes().into(), ..self.appending(&entry) }
    }

    /// An allocation or range that is still live at a checkpoint, which repeats it so that it
    /// outlasts its own chunk.
    pub fn checkpoint(note: &Note, checkpoint_ns: u64) -> Self {
        Self::json(kind::CHECKPOINT, &Checkpointed { note, checkpoint_ns })
    }

    pub fn stored_len(&self) -> usize {
        self.fields_len + self.tail.len()
    }

    fn tensor(alloc: &'a Alloc) -> Self {
        let total = |bytes: Option<u64>| bytes.map_or(0, |bytes| bytes.saturating_add(1)).into();
        let tensor = record::Tensor {
            address: alloc.address.into(),
            bytes: alloc.bytes.into(),
            allocated_bytes: total(alloc.allocated_bytes),
            reserved_bytes: total(alloc.reserved_bytes),
            device: alloc.device.into(),
            dtype: alloc.dtype.map(|dtype| dtype.0.into()).into(),
            dimensions: alloc.shape.as_ref().map(|shape| shape.len() as u32).into(),
        };
        Self {
            tail: alloc.shape.as_deref().unwrap_or_default().as_bytes().into(),
            ..Self::fixed(kind::TENSOR, &tensor)
        }
    }

    fn wait(kind: u8, wait: &Wait) -> Self {
        let Wait { stream, device, before_id, event, context } = *wait;
        Self::fixed(kind, &record::Wait { before_id: before_id.into(), stream: stream.into(), device: device.into() })
            .appending(&record::Awaited { event: event.into(), context: context.into() })
    }

    fn event_use(kind: u8, used: &EventUse) -> Self {
        let EventUse { event, stream, context } = *used;
        Self::fixed(kind, &record::EventUse { event: event.into(), stream: stream.into(), context: context.into() })
    }

    /// Adds optional fields, unless all are zero, which is how a reader takes their absence.
    fn appending(mut self, optional: &(impl IntoBytes + Immutable)) -> Self {
        let bytes = optional.as_bytes();
        if bytes.iter().any(|&byte| byte != 0) {
            self.fields[self.fields_len..][..bytes.len()].copy_from_slice(bytes);
            self.fields_len += bytes.len();
        }
        self
    }

    fn fixed(kind: u8, stored: &(impl IntoBytes + Immutable)) -> Self {
        let (mut fields, fields_len) = ([0; MAX_FIELDS_LEN], size_of_val(stored));
        fields[..fields_len].copy_from_slice(stored.as_bytes());
        Self { kind, fields, fields_len, tail: [].as_slice().into() }
    }

    fn json(kind: u8, value: &impl serde::Serialize) -> Self {
        let json = serde_json::to_vec(value).expect("notes have only string keys");
        Self { kind, fields: [0; MAX_FIELDS_LEN], fields_len: 0, tail: json.into() }
    }
}

/// The JSON of a note in a checkpoint.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Checkpointed<N> {
    #[serde(flatten)]
    pub note: N,
    #[serde(rename = "restated_ns")]
    pub checkpoint_ns: u64,
}
