//! Steps through one lane's timed records, keeping the state that the records between them set.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use zerocopy::FromBytes;

use super::decode::{self, fields};
use super::index::{Chunk, Index, LoadError};
use super::slots::{Slot, Slots};
use crate::event::{GraphNode, GraphPlace, LaunchId, Loss, LossKind, Shape};
use crate::format::block;
use crate::format::record::{self, Anchor, Outcome, Timed, config, kind};

/// Two anchors disagree by up to this, the noise of reading a clock, which must not turn time back.
pub(super) const CLOCK_NOISE_NS: u64 = 10_000;

/// Where an event falls among a process's: by id, a note before the launch of its `next_id`, then
/// by time.
pub(super) type Order = (LaunchId, bool, u64);

/// The timed record that the cursor stands at.
#[derive(Clone, Debug, Default)]
pub(super) struct Head {
    pub kind: u8,
    pub tag: u16,
    pub id: LaunchId,
    pub tid: u32,
    pub time_ns: u64,
    pub status: Option<i32>,
    pub host_ns: Option<u64>,
    payload: Range<usize>,
}

/// What the records just before a timed one said of it.
#[derive(Debug, Default)]
pub(super) struct Extras {
    pub stack: Option<u32>,
    pub op: Option<u32>,
    pub place: Option<GraphPlace>,
    pub label: Option<Arc<str>>,
}

#[derive(Debug, Default)]
pub(super) struct Cursor {
    lane: u32,
    /// Under `--keep`, the last launch that had been evicted when reading began. Up to it, a lane can have gaps.
    evicted_id: Option<LaunchId>,
    /// The loaded chunk's sequence number and place in the file, and whether it can still grow.
    sequence: Option<u64>,
    offset: u64,
    unsealed: bool,
    records: Vec<u8>,
    position: usize,
    anchor: Option<Anchor>,
    slots: Slots,
    has_extras: bool,
    pub head: Head,
    pub extras: Extras,
    /// By graph, the nodes that differ from the dictionary's.
    pub patches: HashMap<u32, HashMap<u32, GraphNode>>,
    pub bytes_read: u64,
}

impl Cursor {
    pub fn new(lane: u32, evicted_id: Option<LaunchId>) -> Self {
        Self { lane, evicted_id, ..Self::default() }
    }

    #[inline]
    pub fn order(&self) -> Order {
        (self.head.id, matches!(self.head.kind, kind::LAUNCH | kind::REPLAY), self.head.time_ns)
    }

    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.records[self.head.payload.clone()]
    }

    /// The shape of the launch that the cursor stands at.
    #[inline]
    pub fn slot(&self) -> Option<&Slot> {
        self.slots.get(self.head.tag)
    }

    /// The name of the call that [`step`](Self::step) has stopped short of, which is then the head.
    pub fn open_call<'a>(&'a self, index: &'a Index) -> Option<&'a Arc<str>> {
        if self.head.status.is_some() || self.position >= self.head.payload.end {
            return None;
        }
        Some(if self.head.kind == kind::LAUNCH { &self.slot()?.api } else { index.dictionary.api(self.head.tag) })
    }

    /// Moves to the next timed record, if there is one yet. With `wait`, it stops short of a call
    /// that has not returned.
    #[inline]
    pub fn step(&mut self, index: &Index, wait: bool, losses: &mut Vec<Loss>) -> bool {
        if self.has_extras && self.head.payload.end == self.position {
            (self.extras, self.has_extras) = (Extras::default(), false);
        }
        loop {
            let Some((kind, len)) = self.records.get(self.position..).and_then(decode::record_head) else {
                if self.position < self.records.len() {
                    self.abandon_chunk(losses);
                }
                if self.next_chunk(index, losses) {
                    continue;
                }
                return false;
            };
            let sound =
                if kind >= kind::FIRST_TIMED { self.read_timed(kind, len) } else { self.read_plain(kind, len, index) };
            if sound.is_none() {
                self.abandon_chunk(losses);
                continue;
            }
            if kind >= kind::FIRST_TIMED && wait && self.unsealed && self.head.status.is_none() {
                return false;
            }
            self.position += len;
            if kind >= kind::FIRST_TIMED {
                return true;
            }
        }
    }

    /// The id of the next record, if that is a launch with nothing said of it or of the last one.
    #[inline(always)]
    pub fn launch_ahead(&self) -> Option<LaunchId> {
        let rest = self.records.get(self.position..)?;
        let (kind, _) = decode::record_head(rest)?;
        let timed: Timed = fields(rest).filter(|_| kind == kind::LAUNCH && !self.has_extras)?;
        Some(self.anchor.as_ref()?.id.get().saturating_add(timed.id_offset.into()))
    }

    /// Moves to the launch that [`launch_ahead`](Self::launch_ahead) found. If that is damaged,
    /// it is left for [`step`](Self::step) to report.
    #[inline(always)]
    pub fn step_to_launch(&mut self) -> bool {
        let head = decode::record_head(&self.records[self.position..]);
        let len = head.and_then(|(kind, len)| self.read_timed(kind, len).map(|()| len));
        self.position += len.unwrap_or(0);
        len.is_some()
    }

    #[inline(always)]
    fn read_timed(&mut self, kind: u8, len: usize) -> Option<()> {
        let end = self.position + len;
        let timed: Timed = fields(&self.records[self.position..end])?;
        let anchor = self.anchor.as_ref()?;
        let rate = anchor.ns_per_tick.get();
        let (status, ticks) = Outcome(timed.outcome.get()).status_and_ticks();
        let mut time_ns = decode::time_ns(anchor, timed.ticks);
        if rate != 1.0 && self.head.time_ns.wrapping_sub(time_ns) < CLOCK_NOISE_NS {
            time_ns = self.head.time_ns;
        }
        self.head = Head {
            kind,
            tag: timed.tag,
            id: anchor.id.get().saturating_add(timed.id_offset.into()),
            tid: anchor.tid,
            time_ns,
            status,
            host_ns: ticks.map(|ticks| (ticks as i64 as f64 * rate) as i64 as u64),
            payload: self.position + size_of::<Timed>()..end,
        };
        if kind == kind::LAUNCH && self.slot()?.args_len.unwrap_or(0) > self.head.payload.len() {
            return None;
        }
        Some(())
    }

    #[inline(never)]
    fn read_plain(&mut self, kind: u8, len: usize, index: &Index) -> Option<()> {
        let body = &self.records[self.position + 4..self.position + len];
        let stored_len = |config: &record::Config, shape: &Shape| {
            let layout = shape.kernel.facts.layout.as_ref().filter(|_| config.has(config::VALUES));
            layout.map(crate::event::Layout::packed_len)
        };
        self.has_extras |= decode::is_extra(kind);
        match kind {
            kind::ANCHOR => self.anchor = Some(decode::anchor(body)?),
            kind::SHAPE => {
                let stored: record::Shape = fields(body)?;
                let shape = index.dictionary.shape(&stored.config);
                self.slots.insert(Slot {
                    number: stored.slot,
                    args_len: stored_len(&stored.config, &shape),
                    shape,
                    api: index.dictionary.api(stored.api).clone(),
                    stream: stored.stream,
                    device: stored.device.get(),
                    captured: stored.config.has(config::CAPTURED),
                });
            }
            // What was said of it must not pass to the next record.
            kind::VOID => self.extras = Extras::default(),
            kind::STACK => self.extras.stack = Some(fields(body)?),
            kind::OPERATOR => self.extras.op = Some(fields(body)?),
            kind::LABEL => self.extras.label = Some(decode::text(body)?.1),
            kind::PLACE => {
                let place: record::Place = fields(body)?;
                self.extras.place = Some(GraphPlace { id: place.graph, node: place.node, replay: place.replay.get() });
            }
            kind::GRAPH_PATCH => {
                let (patch, args) = record::Patch::read_from_prefix(body).ok()?;
                let shape = index.dictionary.shape(&patch.config);
                let args = stored_len(&patch.config, &shape).and_then(|len| args.get(..len)).map(Box::from);
                let (enabled, hidden) = (!patch.config.has(config::DISABLED), patch.config.has(config::HIDDEN));
                let stored = index.dictionary.graphs.get(&patch.graph).and_then(|nodes| nodes.get(patch.node as usize));
                let (device, stack, op) =
                    stored.map(|node| (node.device, node.stack.clone(), node.op.clone())).unwrap_or_default();
                let node = GraphNode { shape, args, enabled, hidden, device, stack, op };
                self.patches.entry(patch.graph).or_default().insert(patch.node, node);
            }
            _ => {}
        }
        Some(())
    }

    /// Gives up the rest of a chunk after a record that makes no sense.
    #[cold]
    pub fn abandon_chunk(&mut self, losses: &mut Vec<Loss>) {
        let reason = format!("the recording is damaged {} bytes into the chunk at byte {}", self.position, self.offset);
        losses.push(Loss { kind: LossKind::Damaged, count: None, reason });
        self.position = self.records.len();
        self.patches.clear();
    }

    /// Reads an unsealed chunk again, which may have grown or been sealed since.
    pub fn reload(&mut self, index: &Index) {
        let chunks = index.lanes.get(&self.lane).map_or(&[][..], Vec::as_slice);
        let same = chunks.iter().rposition(|chunk| self.unsealed && Some(chunk.header.sequence) == self.sequence);
        let mut records = Vec::new();
        if let Some(at) =
            same.filter(|&at| index.load(&chunks[at], &mut records).is_ok() && records.len() >= self.position)
        {
            (self.records, self.unsealed) = (records, can_grow(&chunks[at..]));
        }
    }

    #[cold]
    fn next_chunk(&mut self, index: &Index, losses: &mut Vec<Loss>) -> bool {
        let chunks = index.lanes.get(&self.lane).map_or(&[][..], Vec::as_slice);
        let at = chunks.partition_point(|chunk| Some(chunk.header.sequence) <= self.sequence);
        let Some(chunk) = chunks.get(at) else {
            return false;
        };
        let expected = self.sequence.map_or(0, |sequence| sequence.saturating_add(1));
        let was_evicted = self.sequence.is_none() && index.dictionary.is_ring;
        let was_held_back = self.evicted_id.is_some_and(|id| self.head.id <= id.saturating_add(1)) && !self.unsealed;
        if chunk.header.sequence != expected && was_held_back {
            self.patches.clear();
        } else if (chunk.header.sequence != expected || self.unsealed) && !was_evicted {
            self.patches.clear();
            // A gap that the header counts, or that the walk found, has been reported already.
            if index.running && index.dictionary.is_ring {
                losses.push(LoadError::Overwritten.into());
            } else if index.header.lost_errno == 0 && index.damage.is_empty() {
                losses.push(LoadError::Missing { offset: chunk.offset }.into());
            }
        }
        (self.sequence, self.offset) = (Some(chunk.header.sequence), chunk.offset);
        (self.position, self.anchor, self.unsealed) = (0, None, can_grow(&chunks[at..]));
        self.head.payload = 0..0;
        self.slots.clear();
        self.bytes_read += chunk.header.used;
        if let Err(error) = index.load(chunk, &mut self.records) {
            losses.push(error.into());
            self.patches.clear();
            self.records.truncate(decode::records(&self.records).map(|(_, record)| record.len()).sum());
        }
        true
    }
}

/// Of the first of a lane's chunks from some place on. An unsealed one is full if another follows it.
fn can_grow(chunks: &[Chunk]) -> bool {
    let is_unsealed = |at: usize| chunks.get(at).is_some_and(|chunk| chunk.header.kind == block::LANE);
    is_unsealed(0) && !is_unsealed(1)
}
