//! One thread's chunk of the file. Writing a record takes no lock and makes no system call.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::Release};

use cudatrace_trace::event::{Body, Call, GpuSpan, LaunchId, Note};
use cudatrace_trace::format::record::{Outcome, Timed};
use cudatrace_trace::format::{BlockHeader, Encoder, NotePayload, Open, Stamp, flag};

use super::Recorder;
use super::region::Region;
use super::store::{BLOCK_HEADER_LEN, BLOCK_LEN};
use crate::clock::Clock;
use crate::hook::{HookId, Status};
use crate::output::Began;
use crate::session::Session;
use crate::sys;

/// A lane's block, seen as the room for its records.
pub struct Records(Region);

impl AsRef<[u8]> for Records {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the region is one block long. A constant length lets most bounds checks fold away.
        unsafe { self.0.bytes.as_ref().get_unchecked(BLOCK_HEADER_LEN..BLOCK_LEN) }
    }
}

impl AsMut<[u8]> for Records {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `as_ref`.
        unsafe { self.0.bytes.as_mut().get_unchecked_mut(BLOCK_HEADER_LEN..BLOCK_LEN) }
    }
}

/// What the chunk's last anchor reaches.
#[derive(Clone, Copy, Default)]
struct Reach {
    id: LaunchId,
    ticks: u64,
    /// 0 where a new anchor is due.
    span: u64,
}

pub struct Lane {
    pub encoder: Encoder<Records>,
    pub clock: Clock,
    reach: Reach,
    /// The launches in the chunk, to be counted if it is lost.
    pub launches: u64,
    /// Differs for every chunk of every lane, and is never 0.
    pub chunk: u64,
    header: BlockHeader,
    /// How much of an unmapped lane the file has.
    synced: usize,
    tid: u32,
    is_restating: bool,
    session: &'static Session,
    recorder: &'static Recorder,
}

impl Lane {
    pub fn new(session: &'static Session, recorder: &'static Recorder, tid: u32, flags: u8) -> Option<Self> {
        let (region, header) = recorder.with_store(|store| store.add_lane(flags))?;
        assert_eq!(region.bytes.as_ref().len(), BLOCK_LEN);
        Some(Self {
            encoder: Encoder::new(Records(region)),
            clock: session.clock,
            reach: Reach::default(),
            launches: 0,
            chunk: u64::from(header.lane) << 40,
            header: BlockHeader { first_id: u64::MAX, ..header },
            synced: 0,
            tid,
            is_restating: false,
            session,
            recorder,
        })
    }

    #[inline(always)]
    pub fn is_mapped(&mut self) -> bool {
        self.encoder.buffer().0.is_mapped()
    }

    pub fn hand_to(&mut self, tid: u32) {
        (self.tid, self.reach) = (tid, Reach::default());
    }

    /// Makes room for a timed record with that much payload, and for what may precede it.
    #[inline(always)]
    pub fn make_room(&mut self, payload_len: usize) {
        while !self.encoder.has_room(payload_len) {
            self.seal(payload_len);
        }
    }

    /// Places a record, writing an anchor first if the last does not reach it.
    #[inline(always)]
    pub fn stamp(&mut self, id: LaunchId, ticks: u64) -> Stamp {
        let (id_offset, since) = (id.wrapping_sub(self.reach.id), ticks.wrapping_sub(self.reach.ticks));
        if id_offset <= u16::MAX.into() && since < self.reach.span {
            Stamp { id_offset: id_offset as u16, ticks: since as u32 }
        } else {
            self.anchor(id, ticks)
        }
    }

    #[cold]
    fn anchor(&mut self, id: LaunchId, ticks: u64) -> Stamp {
        let calibration = self.clock.calibrate(ticks);
        self.encoder.anchor(self.tid, id, calibration.time_ns, calibration.ns_per_tick);
        self.reach = Reach { id, ticks, span: calibration.span.into() };
        Stamp::default()
    }

    /// Makes what has been written part of the trace.
    #[inline(always)]
    pub fn commit(&mut self) {
        self.commit_mapped();
        if !self.is_mapped() {
            let used = self.encoder.used();
            self.sync(self.synced, used);
            self.synced = used;
        }
    }

    /// The same, for a lane that is known to be mapped.
    #[inline(always)]
    pub fn commit_mapped(&mut self) {
        let used = self.encoder.used();
        self.header_word(offset_of!(BlockHeader, used)).store(used as u64, Release);
    }

    #[inline(always)]
    pub fn finish(&mut self, open: Open, status: Status, began_ticks: u64) {
        self.finish_mapped(open, status, began_ticks);
        self.sync_record(open);
    }

    #[inline(always)]
    pub fn finish_mapped(&mut self, open: Open, status: Status, began_ticks: u64) {
        self.encoder.finish(open, Outcome::new(status.code(), Some(self.clock.ticks().saturating_sub(began_ticks))));
    }

    #[inline(always)]
    pub fn set_outcome(&mut self, open: Open, outcome: Outcome) {
        self.encoder.finish(open, outcome);
        self.sync_record(open);
    }

    /// Fetches the place of the next record.
    #[inline(always)]
    pub fn prefetch(&mut self) {
        let used = self.encoder.used();
        sys::prefetch(self.encoder.buffer().as_ref().as_ptr().wrapping_add(used + 64), 192);
    }

    /// Withdraws the last record, to write it again.
    pub fn void(&mut self, open: Open) {
        self.encoder.void(open);
        self.sync_record(open);
    }

    /// Writes a pending note; `None` if it is too large for a chunk.
    #[inline]
    pub fn note(&mut self, api: u16, began: Began, payload: &NotePayload<'_>) -> Option<Open> {
        if payload.stored_len() > NotePayload::MAX_LEN {
            return None;
        }
        self.make_room(payload.stored_len());
        let stamp = self.stamp(began.next_id, began.time);
        let open = self.encoder.note(api, stamp, payload);
        self.commit();
        Some(open)
    }

    pub fn gpu_time(&mut self, id: LaunchId, span: GpuSpan) {
        self.make_room(0);
        self.header.first_id = self.header.first_id.min(id);
        self.encoder.gpu_time(id, span);
        self.commit();
    }

    #[cold]
    fn seal(&mut self, payload_len: usize) {
        assert!(self.encoder.used() > 0, "a record of {payload_len} bytes fits no chunk");
        let progress = (self.session.next_id() - 1, self.clock.now_ns());
        self.recorder.with_store(|store| store.seal(self.header, self.encoder.records(), self.launches, progress));
        self.encoder.clear();
        (self.reach, self.launches, self.synced) = (Reach::default(), 0, 0);
        self.chunk += 1;
        self.header.sequence += 1;
        self.header.first_id = u64::MAX;
        // Emptied first: with the new number, the old records would be read a second time.
        self.commit();
        let sequence = self.header.sequence;
        self.header_word(offset_of!(BlockHeader, sequence)).store(sequence, Release);
        self.set_flags(self.header.flags & flag::TIMES);

        let can_restate = !self.is_restating && self.header.flags & flag::TIMES == 0;
        let due = self.recorder.standing.as_ref().map(|standing| sys::lock(standing).after_seal(can_restate));
        self.restate(due.unwrap_or_default());
    }

    /// See [`Pen::keep_open`](crate::output::Pen::keep_open).
    pub fn keep_open(&mut self, began: Began, hook: Option<HookId>, body: &Body) {
        let Some(standing) = &self.recorder.standing else {
            return;
        };
        let call = hook.map(|hook| Call { api: hook.row().name.into(), status: Some(0), host_ns: None });
        let time_ns = self.clock.calibrate(began.time).time_ns;
        sys::lock(standing).open(Note {
            body: body.clone(),
            tid: self.tid,
            time_ns,
            next_id: began.next_id,
            call,
            stack: None,
        });
    }

    pub fn close(&mut self, closing: &Body) {
        let Some(standing) = &self.recorder.standing else {
            return;
        };
        let closed = sys::lock(standing).close(closing);
        self.restate(closed);
    }

    fn restate(&mut self, notes: Vec<Note>) {
        let was_restating = std::mem::replace(&mut self.is_restating, true);
        for note in notes {
            // Restatements are found by their own scan, so their place in the order is only kept from going back.
            let began = Began { time: self.clock.ticks(), next_id: self.reach.id, open: None };
            if let Some(open) = self.note(0, began, &NotePayload::checkpoint(&note, self.clock.now_ns())) {
                self.set_flags(self.header.flags | flag::CHECKPOINT);
                self.set_outcome(open, Outcome::new(0, None));
            }
        }
        self.is_restating = was_restating;
    }

    fn set_flags(&mut self, flags: u8) {
        self.header.flags = flags;
        self.encoder.buffer().0.bytes.as_mut()[offset_of!(BlockHeader, flags)] = flags;
    }

    #[inline(always)]
    fn header_word(&mut self, offset: usize) -> &AtomicU64 {
        // SAFETY: blocks and these fields are 8-byte aligned, and the mapping outlives the borrow.
        unsafe { AtomicU64::from_ptr(self.encoder.buffer().0.bytes.as_ptr().add(offset).cast()) }
    }

    #[inline(always)]
    fn sync_record(&mut self, open: Open) {
        if !self.is_mapped() {
            self.sync(open.offset(), open.offset() + size_of::<Timed>());
        }
    }

    #[cold]
    fn sync(&mut self, from: usize, to: usize) {
        let changed = BLOCK_HEADER_LEN + from..BLOCK_HEADER_LEN + to;
        self.recorder.with_store(|store| store.sync(&self.encoder.buffer().0, changed));
    }
}
