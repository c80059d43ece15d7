//! One thread's chunk of the file. Writing a record takes no lock and makes no system call.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{Collective, LaunchId, Scan};
use cudatrace_trace::format::record::{Outcome, Piece, Timed, kind};
use cudatrace_trace::format::{BlockHeader, Encoder, NotePayload, Open, Stamp, StoredCollective, flag, scan};

use super::file::SharedFile;
use super::region::Region;
use super::ring::{Contents, Horizon};
use super::sealer::{self, Spare};
use super::store::{BLOCK_HEADER_LEN, BLOCK_LEN, FullChunk};
use crate::output::interface::{
    Annotations, ChunkId, ChunkLaunches, Moment, NO_ANNOTATIONS, RecordPlace, StoredShape, Time,
};
use crate::output::timeline::Timeline;
use crate::sys::clock::{Calibration, Clock};
use crate::{arch, sys};

/// A lane that has filled so many is busy, and gets a second block.
const CHUNKS_BEFORE_A_SPARE: u64 = 16;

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
    time_ns: u64,
    ns_per_tick: f64,
}

impl Reach {
    /// The time that a reader makes of `ticks`; 0 if they are out of reach.
    fn time_at(&self, ticks: u64) -> u64 {
        let since = ticks.checked_sub(self.ticks).filter(|&since| since < self.span);
        since.map_or(0, |since| self.time_ns + (since as f64 * self.ns_per_tick) as u64)
    }
}

/// Where a record falls among a process's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order(u64);

impl Order {
    /// That of a note that came before this launch.
    #[inline(always)]
    pub fn before(id: LaunchId) -> Self {
        Self(id << 1)
    }

    /// That of a launch or a replay.
    #[inline(always)]
    pub fn at(id: LaunchId) -> Self {
        Self(id << 1 | 1)
    }

    #[inline(always)]
    fn id(self) -> LaunchId {
        self.0 >> 1
    }
}

/// What a warm launch uses comes first, so that it takes few cache lines.
#[repr(C)]
pub struct Lane {
    pub encoder: Encoder<Records>,
    pub timeline: &'static Timeline,
    /// Of its last record. A reader needs each lane in order.
    pub order: Order,
    /// The launches in the chunk, to be counted if it is lost.
    pub launches: u64,
    /// The records in the chunk whose calls have yet to return.
    pub pending: u64,
    pub chunk: ChunkId,
    held_launches: ChunkLaunches,
    reach: Reach,
    pub clock: Clock,
    /// That of the lane which the thread has just left.
    inherited: Reach,
    header: BlockHeader,
    /// In a lane of definitions, the leases on those of this chunk share it.
    lease: Option<Arc<()>>,
    spare: Option<Arc<Mutex<Spare>>>,
    /// How much of an unmapped lane the file has.
    synced: usize,
    tid: u32,
    is_in_checkpoint: bool,
    file: &'static SharedFile,
}

fn new_chunk_id() -> ChunkId {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    COUNT.fetch_add(1, Relaxed) + 1
}

impl Lane {
    pub fn new(file: &'static SharedFile, tid: u32, flags: u8) -> Option<Self> {
        let (region, header) = file.store.with(|store| store.add_lane(flags))?;
        assert_eq!(region.bytes.as_ref().len(), BLOCK_LEN);
        Some(Self {
            encoder: Encoder::new(Records(region)),
            clock: file.timeline.clock,
            timeline: file.timeline,
            reach: Reach::default(),
            inherited: Reach::default(),
            order: Order::before(0),
            launches: 0,
            pending: 0,
            chunk: new_chunk_id(),
            header: BlockHeader { first_id: u64::MAX, ..header },
            held_launches: ChunkLaunches::NONE,
            lease: None,
            spare: None,
            synced: 0,
            tid,
            is_in_checkpoint: false,
            file,
        })
    }

    #[inline(always)]
    pub fn is_mapped(&mut self) -> bool {
        self.encoder.buffer().0.is_mapped()
    }

    /// The calls of a thread that has ended will not return.
    pub fn hand_to(&mut self, tid: u32) {
        (self.tid, self.reach, self.pending) = (tid, Reach::default(), 0);
    }

    /// The thread goes on here. A reader merges its notes by time, so the noise between two lanes' anchors must not
    /// turn that back.
    pub fn follow(&mut self, left: &Self) {
        (self.inherited, self.reach.span) = (left.reach, 0);
    }

    /// Writes the shape of the launch `id`, unless the chunk has it.
    #[inline(always)]
    pub fn write_shape(&mut self, stored: &mut StoredShape, id: LaunchId) {
        if stored.chunk != self.chunk {
            self.encoder.plain(kind::SHAPE, &stored.record, &[]);
            stored.chunk = self.chunk;
            self.add_stream(stored.record.stream, id);
        }
    }

    /// Call this for the chunk's first launch or replay on that stream.
    #[inline(always)]
    pub fn add_stream(&mut self, stream: u32, id: LaunchId) {
        self.held_launches.add_stream(stream, id);
    }

    /// Call this just before writing the record that they are about.
    pub fn annotate(&mut self, annotations: &Annotations) {
        self.encoder.origin(annotations.stack.as_ref(), annotations.op.as_ref());
    }

    /// Counts a record as pending, until it is finished or withdrawn.
    #[inline(always)]
    pub fn hold(&mut self, open: Open) -> RecordPlace {
        self.pending += 1;
        RecordPlace { chunk: self.chunk, open }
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
    pub fn stamp(&mut self, order: Order, ticks: u64) -> Stamp {
        self.order = self.order.max(order);
        let id = order.id();
        let (id_offset, since) = (id.wrapping_sub(self.reach.id), ticks.wrapping_sub(self.reach.ticks));
        if id_offset <= u16::MAX.into() && since < self.reach.span {
            Stamp { id_offset: id_offset as u16, ticks: since as u32 }
        } else {
            self.anchor(id, ticks)
        }
    }

    #[cold]
    fn anchor(&mut self, id: LaunchId, ticks: u64) -> Stamp {
        let Calibration { time_ns, ns_per_tick, span } = self.clock.calibrate(ticks);
        let time_ns = time_ns.max(std::mem::take(&mut self.inherited).time_at(ticks));
        self.encoder.anchor(self.tid, id, time_ns, ns_per_tick);
        self.reach = Reach { id, ticks, span: span.into(), time_ns, ns_per_tick };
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
        self.encoder.buffer().0.word(offset_of!(BlockHeader, used)).store(used as u64, Release);
    }

    #[inline(always)]
    pub fn finish(&mut self, open: Open, status: i32, began_ticks: u64) {
        self.finish_mapped(open, status, began_ticks);
        self.sync_record(open);
    }

    #[inline(always)]
    pub fn finish_mapped(&mut self, open: Open, status: i32, began_ticks: u64) {
        self.encoder.finish(open, Outcome::new(status, Some(self.clock.ticks().saturating_sub(began_ticks))));
        self.pending -= 1;
    }

    #[inline(always)]
    pub fn set_outcome(&mut self, open: Open, outcome: Outcome) {
        self.encoder.finish(open, outcome);
        self.sync_record(open);
    }

    #[inline]
    pub fn begin_collective(
        &mut self,
        api: u16,
        began: Moment,
        call: &Collective,
        origin: &Annotations,
    ) -> RecordPlace {
        self.make_room(size_of::<StoredCollective>());
        self.annotate(origin);
        let stamp = self.stamp(Order::before(began.next_id), began.time);
        let (open, _) = self.encoder.timed(kind::COLLECTIVE, api, stamp, size_of::<StoredCollective>());
        self.encoder.set_collective(open, call);
        self.commit();
        self.hold(open)
    }

    #[inline]
    pub fn end_collective(&mut self, open: Open, call: &Collective, status: i32, began_ticks: u64) {
        let end = self.encoder.set_collective(open, call);
        let ticks = if call.group.is_some() { 0 } else { self.clock.ticks().saturating_sub(began_ticks) };
        self.encoder.finish(open, Outcome::new(status, Some(ticks)));
        self.pending -= 1;
        if !self.is_mapped() {
            self.sync(open.offset(), end);
        }
    }

    /// Fetches the place of the next record, which has so many bytes of arguments.
    #[inline(always)]
    pub fn prefetch(&mut self, args_len: usize) {
        let used = self.encoder.used();
        arch::prefetch(self.encoder.buffer().as_ref().as_ptr().wrapping_add(used + 64), 128 + args_len.min(1024));
    }

    /// Takes back a pending record, to write it again.
    pub fn withdraw(&mut self, open: Open) {
        self.launches -= u64::from(self.encoder.records()[open.offset()] == kind::LAUNCH);
        self.pending -= 1;
        self.encoder.void(open);
        self.sync_record(open);
    }

    /// Writes a pending note; `None` if it is too large for a chunk.
    #[inline]
    pub fn note(
        &mut self,
        api: u16,
        order: Order,
        ticks: u64,
        payload: &NotePayload<'_>,
        annotations: &Annotations,
    ) -> Option<Open> {
        if payload.stored_len() > NotePayload::MAX_LEN {
            return None;
        }
        self.make_room(payload.stored_len());
        self.annotate(annotations);
        let stamp = self.stamp(order, ticks);
        let open = self.encoder.note(api, stamp, payload);
        self.commit();
        Some(open)
    }

    pub fn gpu_time(&mut self, time: Time) {
        self.make_room(0);
        let from_id = match time {
            Time::OfLaunch(time) => {
                self.encoder.gpu_time(time.id, time.span);
                time.id
            }
            Time::OfCopy(time) => {
                self.encoder.copy_time(&time);
                time.from_id
            }
        };
        self.header.first_id = self.header.first_id.min(from_id);
        self.commit();
    }

    /// `stored` is scratch space.
    pub fn scan(&mut self, found: &Scan, stored: &mut Vec<u8>) {
        stored.clear();
        scan::encode(found, stored);
        self.make_room(stored.len());
        self.encoder.plain(kind::SCAN, &(), stored);
        self.header.first_id = self.header.first_id.min(found.id);
        self.commit();
    }

    /// Writes a piece of an entry of `len` bytes, and returns what keeps its chunk.
    pub fn define(&mut self, entry: u64, offset: usize, len: usize, piece: &[u8]) -> &Arc<()> {
        self.make_room(piece.len());
        self.encoder.plain(kind::PIECE, &Piece { entry: entry.into(), offset: offset as u32, len: len as u32 }, piece);
        self.commit();
        self.lease.get_or_insert_default()
    }

    #[cold]
    fn seal(&mut self, payload_len: usize) {
        assert!(self.encoder.used() > 0, "a record of {payload_len} bytes fits no chunk");
        // This allocates, and shares locks with the sealing thread. Once that runs, glibc's `fork` takes the heap's
        // locks too, so a signal handler that forked here could wait for its own thread.
        sys::signals::held_back(|| self.turn_to_next_chunk());
    }

    fn turn_to_next_chunk(&mut self) {
        let held_launches = std::mem::replace(&mut self.held_launches, ChunkLaunches::NONE);
        let contents = match self.lease.take() {
            Some(lease) => Contents::Definitions(Arc::downgrade(&lease)),
            None => Contents::Records(held_launches, Horizon::now(self.timeline)),
        };
        let header = BlockHeader { used: self.encoder.used() as u64, ..self.header };
        self.header = BlockHeader {
            sequence: header.sequence + 1,
            first_id: u64::MAX,
            flags: header.flags & !flag::CHECKPOINT,
            ..self.header
        };
        self.leave_chunk(FullChunk { header, launches: self.launches, contents });
        self.encoder.clear();
        (self.reach, self.launches, self.pending, self.synced) = (Reach::default(), 0, 0, 0);
        self.chunk = new_chunk_id();
        self.set_flags(self.header.flags);
        self.commit();

        if let Some(live_set) = &self.file.live_set {
            // Any lane will do. GPU times or definitions can fill the ring many times over before a thread's chunk is full.
            let due = sys::lock(live_set).after_seal(!self.is_in_checkpoint);
            due.iter().for_each(|note| self.checkpoint(&NotePayload::checkpoint(note, self.clock.now_ns())));
        }
    }

    /// Afterwards the lane's block is empty, and has the next number.
    fn leave_chunk(&mut self, full: FullChunk) {
        let SharedFile { store, sealer, .. } = self.file;
        if full.header.sequence == CHUNKS_BEFORE_A_SPARE && full.header.flags & flag::TIMES == 0 && self.is_mapped() {
            let region = store.with(|store| store.add_spare(&self.header));
            self.spare = region.map(|region| Arc::new(Mutex::new(Spare { region, full: None })));
        }
        let region = &mut self.encoder.buffer().0;
        let Some(shared) = &self.spare else { return sealer::seal(store, region, full, self.header.sequence) };
        let mut spare = sys::lock(shared);
        spare.empty(store);
        std::mem::swap(region, &mut spare.region);
        spare.full = Some(full);
        drop(spare);
        sealer.take_on(store, shared);
    }

    /// Whether it gives the sealing thread work.
    pub fn has_spare(&self) -> bool {
        self.spare.is_some()
    }

    /// Writes again a note of something that is still open.
    pub fn checkpoint(&mut self, payload: &NotePayload<'_>) {
        let was_in_checkpoint = std::mem::replace(&mut self.is_in_checkpoint, true);
        // Checkpoints are found by their own scan, so their place in the order is only kept from going back.
        if let Some(open) = self.note(0, Order::before(self.reach.id), self.clock.ticks(), payload, &NO_ANNOTATIONS) {
            self.set_flags(self.header.flags | flag::CHECKPOINT);
            self.set_outcome(open, Outcome::new(0, None));
        }
        self.is_in_checkpoint = was_in_checkpoint;
    }

    fn set_flags(&mut self, flags: u8) {
        self.header.flags = flags;
        self.encoder.buffer().0.bytes.as_mut()[offset_of!(BlockHeader, flags)] = flags;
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
        self.file.store.with(|store| store.sync(&self.encoder.buffer().0, changed));
    }
}
