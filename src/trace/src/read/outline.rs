//! What a reader needs of a chunk whose launches it does not want: where it lies, and what later events depend on.
//!
//! An outline is itself a chunk's records. It keeps allocations, ranges, replays, patches, captured launches and
//! whatever this version does not know. Of each run of other records it keeps only when the first and the last were.

use std::ops::RangeInclusive;
use std::sync::Arc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Selection;
use super::cursor::CLOCK_NOISE_NS;
use super::decode::{self, fields, record_head};
use crate::event::{LaunchId, Note};
use crate::format::record::{self, Anchor, Outcome, Timed, config, kind};
use crate::format::{MAX_PACK_LEN, scan};

/// The kind of a timed record that stands for one which was left out. It gives no event, but the times after it are
/// held against its own.
const LEFT_OUT: u8 = 255;
/// Starts a zstd frame that decoders skip, so that a reader which knows no outlines sees only the records.
const FRAME_MAGIC: u32 = 0x184d_2a50;

/// The least and the greatest id and time of some records.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Extent {
    pub first_id: LaunchId,
    pub last_id: LaunchId,
    pub first_ns: u64,
    pub last_ns: u64,
}

impl Extent {
    pub const EMPTY: Self = Self { first_id: LaunchId::MAX, last_id: 0, first_ns: u64::MAX, last_ns: 0 };

    pub fn ids(&self) -> RangeInclusive<LaunchId> {
        self.first_id..=self.last_id
    }

    pub fn add(&mut self, other: &Self) {
        (self.first_id, self.last_id) = (self.first_id.min(other.first_id), self.last_id.max(other.last_id));
        (self.first_ns, self.last_ns) = (self.first_ns.min(other.first_ns), self.last_ns.max(other.last_ns));
    }

    #[inline]
    fn add_id(&mut self, id: LaunchId) {
        (self.first_id, self.last_id) = (self.first_id.min(id), self.last_id.max(id));
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Summary {
    pub extent: Extent,
    /// The most kernels that one of its replays has.
    pub longest_replay: u32,
    /// Bits from [`holds`].
    pub holds: u32,
}

/// Bits of [`Summary::holds`].
pub(super) mod holds {
    /// What can bear on a reader that has passed all that it wants: a checkpoint, a note that no selection leaves
    /// out, or a replay, which may turn out to be a loss.
    pub const ALWAYS_READ: u32 = 1;
    /// A stream-ordered free.
    pub const ORDERED_FREE: u32 = 2;
}

#[derive(Debug)]
pub(crate) struct Outline {
    pub(super) summary: Summary,
    /// `None` where they are too many to be worth keeping, so that the chunk is read whole.
    pub(super) records: Option<Arc<[u8]>>,
}

impl Outline {
    /// It keeps at most `most` bytes of records. `None` if a record makes no sense.
    pub fn of(records: &[u8], most: usize) -> Option<Self> {
        let Outliner { summary, kept, .. } = Outliner::through(records, &mut |_| {})?;
        Some(Self { summary, records: (kept.len() <= most).then(|| kept.into()) })
    }

    /// The frame that goes ahead of a compressed chunk's own.
    pub fn to_frame(&self) -> std::io::Result<Vec<u8>> {
        let records = self.records.as_ref().map(|it| zstd::bulk::compress(it, zstd::DEFAULT_COMPRESSION_LEVEL));
        let records = records.transpose()?.unwrap_or_default();
        let len = (size_of::<Summary>() + records.len()) as u32;
        Ok([[FRAME_MAGIC, len].as_bytes(), self.summary.as_bytes(), &records].concat())
    }

    /// The one that a compressed chunk's payload starts with, if any.
    pub(super) fn from_frame(payload: &[u8]) -> Option<Self> {
        let ([magic, len], rest) = <[u32; 2]>::read_from_prefix(payload).ok()?;
        let frame = rest.get(..len as usize).filter(|_| magic == FRAME_MAGIC)?;
        let (summary, packed) = Summary::read_from_prefix(frame).ok()?;
        let records = (!packed.is_empty()).then(|| zstd::bulk::decompress(packed, MAX_PACK_LEN));
        Some(Self { summary, records: records.transpose().ok()?.map(Arc::from) })
    }
}

/// Hands over the extent of each part of a chunk. None spans more than one anchor reaches.
pub(super) fn for_each_extent(records: &[u8], mut visit: impl FnMut(&Extent)) -> Option<()> {
    Outliner::through(records, &mut visit).map(drop)
}

/// A timed record's id and ticks, from its anchor.
type Stamp = (u16, u32);

struct Outliner<'a> {
    summary: Summary,
    kept: Vec<u8>,
    anchor: Option<Anchor>,
    /// The first and last of the records that are being left out, among which neither id nor time goes back.
    run: Option<(Stamp, Stamp)>,
    captured_slots: Vec<u16>,
    visit: &'a mut dyn FnMut(&Extent),
}

impl<'a> Outliner<'a> {
    fn through(records: &[u8], visit: &'a mut dyn FnMut(&Extent)) -> Option<Self> {
        let summary = Summary { extent: Extent::EMPTY, longest_replay: 0, holds: 0 };
        let mut own = Self { summary, kept: Vec::new(), anchor: None, run: None, captured_slots: Vec::new(), visit };
        // What follows the last timed record may be said of the next.
        let (mut rest, mut after_timed) = (records, records);
        while !rest.is_empty() {
            let (kind, len) = record_head(rest)?;
            let (record, next) = rest.split_at(len);
            match kind {
                kind::LAUNCH if own.captured_slots.is_empty() => own.leave_out(&fields(record)?)?,
                kind::GPU_TIME => own.summary.extent.add_id(fields::<record::Time>(&record[4..])?.id.get()),
                kind::FIRST_TIMED.. => own.add_timed(kind, record, &after_timed[..after_timed.len() - rest.len()])?,
                _ => own.add_plain(kind, record)?,
            }
            if kind >= kind::FIRST_TIMED || kind == kind::VOID {
                after_timed = next;
            }
            rest = next;
        }
        own.end_run()?;
        Some(own)
    }

    #[inline(always)]
    fn leave_out(&mut self, timed: &Timed) -> Option<()> {
        let stamp = (timed.id_offset, timed.ticks);
        match &mut self.run {
            Some((_, last)) if last.0 <= stamp.0 && last.1 <= stamp.1 => *last = stamp,
            _ => {
                self.end_run()?;
                self.run = Some((stamp, stamp));
            }
        }
        Some(())
    }

    #[inline(never)]
    fn end_run(&mut self) -> Option<()> {
        let Some((first, last)) = self.run.take() else {
            return Some(());
        };
        let (head, outcome) = (record::head(LEFT_OUT, size_of::<Timed>()), Outcome::new(0, None).0.into());
        for (id_offset, ticks) in std::iter::once(first).chain((last != first).then_some(last)) {
            self.kept.extend_from_slice(Timed { head, tag: 0, id_offset, ticks, outcome }.as_bytes());
        }
        self.extend(first, last, 0)
    }

    /// `kernels` take the ids after the last record's.
    fn extend(&mut self, first: Stamp, last: Stamp, kernels: u32) -> Option<()> {
        let anchor = self.anchor.as_ref()?;
        let extent = Extent {
            first_id: anchor.id.get().saturating_add(first.0.into()),
            last_id: anchor.id.get().saturating_add(u64::from(last.0) + u64::from(kernels)),
            first_ns: decode::time_ns(anchor, first.1),
            last_ns: decode::time_ns(anchor, last.1).saturating_add(CLOCK_NOISE_NS),
        };
        self.summary.extent.add(&extent);
        (self.visit)(&extent);
        Some(())
    }

    /// `before` holds the records since the last timed one.
    #[inline(never)]
    fn add_timed(&mut self, kind: u8, record: &[u8], before: &[u8]) -> Option<()> {
        let (timed, payload) = Timed::read_from_prefix(record).ok()?;
        let mut kernels = 0;
        self.summary.holds |= match kind {
            // The tensors of a graph's kernel are those that it was captured with.
            kind::LAUNCH if self.captured_slots.contains(&timed.tag) => 0,
            kind::LAUNCH
            | kind::COPY
            | kind::SYNC
            | kind::QUERY
            | kind::EVENT_RECORD
            | kind::STREAM_WAIT
            | kind::COLLECTIVE
            | kind::GROUP => return self.leave_out(&timed),
            kind::FREE if fields::<record::Free>(payload)?.stream.get().is_some() => holds::ORDERED_FREE,
            kind::ALLOC | kind::FREE | kind::TENSOR | kind::TENSOR_FREE | kind::RANGE => 0,
            kind::JSON if !Selection::default().keeps_note(&Note::bare(decode::body(kind, payload)?), false) => 0,
            kind::REPLAY => {
                kernels = fields::<record::Replay>(payload)?.kernels;
                holds::ALWAYS_READ
            }
            _ => holds::ALWAYS_READ,
        };
        self.summary.longest_replay = self.summary.longest_replay.max(kernels);
        self.end_run()?;
        for (_, extra) in decode::records(before).filter(|&(kind, _)| decode::is_extra(kind)) {
            self.kept.extend_from_slice(extra);
        }
        self.kept.extend_from_slice(record);
        let stamp = (timed.id_offset, timed.ticks);
        self.extend(stamp, stamp, kernels)
    }

    #[inline(never)]
    fn add_plain(&mut self, kind: u8, record: &[u8]) -> Option<()> {
        let body = &record[4..];
        let is_kept = match kind {
            kind::ANCHOR => {
                self.end_run()?;
                self.anchor = Some(decode::anchor(body)?);
                true
            }
            kind::SHAPE => {
                let shape: record::Shape = fields(body)?;
                let is_captured = shape.config.has(config::CAPTURED);
                self.captured_slots.retain(|&slot| slot != shape.slot);
                self.captured_slots.extend(is_captured.then_some(shape.slot));
                is_captured
            }
            // A copy's results do not say how late its id is, so they are all kept.
            kind::SCAN => {
                let scan = scan::decode(body)?;
                self.summary.extent.add_id(scan.id);
                scan.copy.is_some()
            }
            kind::COPY_TIME | kind::GRAPH_PATCH => true,
            kind::VOID => false,
            _ if decode::is_extra(kind) => false,
            _ => {
                self.summary.holds |= holds::ALWAYS_READ;
                true
            }
        };
        if is_kept {
            self.kept.extend_from_slice(record);
        }
        Some(())
    }
}
