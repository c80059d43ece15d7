//! Turns one thread's calls into records, however they nest.
//!
//! A pending record's outcome can be filled in only while its chunk is unsealed, so a lane that is full and
//! holds one is parked, and the thread goes on in another. So is a lane that has gone past the place of a call
//! that is written again.

use cudatrace_trace::event::{Body, Call, Collective, Edge, LaunchId, Loss, LossKind, Note};
use cudatrace_trace::format::record::{self, Outcome, config, kind};
use cudatrace_trace::format::{Entry, NotePayload, StoredCollective};

use super::file::SharedFile;
use super::lane::{Lane, Order};
use super::output::Recorder;
use super::warm::WarmWriter;
use crate::output::interface::{
    Annotations, Api, CallSite, LaunchRecord, Moment, NodeRecord, PendingRecord, RecordPlace, ReplayRecord,
    StoredChanges, StoredShape, Writer,
};
use crate::sys;

/// After a lane could not be had, this many events pass before the next try.
const RETRY_INTERVAL: u32 = 1024;
/// A call that was left by `longjmp` is pending for ever, and must not take a lane each time.
const MOST_PARKED: usize = 8;
/// Changes up to this size are kept in one chunk with their replay, so that the chunk decodes alone.
const MOST_IN_ONE_CHUNK: usize = 32 << 10;

pub struct RecordWriter {
    lane: Option<Lane>,
    /// Oldest first.
    parked: Vec<Lane>,
    file: &'static SharedFile,
    tid: u32,
    until_retry: u32,
}

impl RecordWriter {
    pub fn new(recorder: &'static Recorder, tid: u32) -> Self {
        Self { lane: None, parked: Vec::new(), file: &recorder.file, tid, until_retry: 0 }
    }

    #[inline(always)]
    pub fn warm(&mut self) -> Option<WarmWriter<'_>> {
        let lane = self.lane.as_mut()?;
        lane.is_mapped().then_some(WarmWriter(lane))
    }

    /// Its thread is ending.
    pub fn retire(&self) {
        if self.lane.iter().chain(&self.parked).any(Lane::has_spare) {
            self.file.sealer.stop();
        }
    }

    /// A lane in which `len` bytes can be written without sealing a pending record. `order` is that of a record
    /// that began earlier. `None` where the recording has no room for a lane.
    fn lane_for(&mut self, len: usize, order: Option<Order>) -> Option<&mut Lane> {
        let fits = |lane: &Lane| {
            (lane.pending == 0 || lane.encoder.has_room(len)) && order.is_none_or(|order| lane.order <= order)
        };
        if !self.lane.as_ref().is_some_and(fits) {
            let left = self.lane.take();
            let too_many = (self.parked.len() >= MOST_PARKED).then_some(0);
            self.lane = match self.parked.iter().position(fits).or(too_many) {
                Some(at) => Some(self.parked.remove(at)),
                None => self.new_lane(),
            };
            if let Some((lane, left)) = self.lane.as_mut().zip(left.as_ref()) {
                lane.follow(left);
            }
            self.parked.extend(left);
        }
        self.lane.as_mut()
    }

    #[cold]
    fn new_lane(&mut self) -> Option<Lane> {
        if self.until_retry > 0 {
            self.until_retry -= 1;
            return None;
        }
        let lane = Lane::new(self.file, self.tid, 0);
        self.until_retry = if lane.is_some() { 0 } else { RETRY_INTERVAL };
        lane
    }

    /// The lane that holds a pending record, unless its chunk has had to be sealed.
    fn lane_of(&mut self, place: RecordPlace) -> Option<&mut Lane> {
        self.lane.iter_mut().chain(&mut self.parked).find(|lane| lane.chunk == place.chunk)
    }

    pub fn finish(&mut self, pending: PendingRecord, status: i32) {
        let Some(place) = pending.place else { return };
        match self.lane_of(place) {
            Some(lane) => lane.finish(place.open, status, pending.began.time),
            None => self.declare_sealed_early(),
        }
    }

    #[cold]
    fn declare_sealed_early(&self) {
        let reason = "too many calls were in progress on one thread, so one that returned is shown as if it had not";
        let loss = Loss { kind: LossKind::Unrecorded, count: None, reason: reason.to_owned() };
        self.file.define(&Entry::Note { note: self.file.timeline.note(Body::Loss(loss)) });
    }

    /// Counts launches that had no lane to go to.
    #[cold]
    fn lose(&mut self, launches: u64, id: LaunchId) -> PendingRecord {
        self.file.store.with(|store| store.count_lost(launches));
        PendingRecord::unstored(Moment { next_id: id, ..self.now() })
    }

    /// Under `--keep`, sees to it that an allocation or range is known for as long as it is open.
    fn note_opening(&self, origin: &Annotations, began: Moment, call: Option<(Api, i32)>, body: &Body) {
        let opens = match body {
            Body::Alloc(alloc) => alloc.address != 0,
            Body::Range(range) => range.edge == Edge::Start,
            _ => false,
        };
        if let Some(live_set) = self.file.live_set.as_ref().filter(|_| opens) {
            sys::lock(live_set).open(self.whole_note(origin, began, call, body.clone()));
        }
    }

    /// Call this before writing a free, or the end of a range or a context, whose opening may have been evicted.
    fn note_closing(&mut self, body: &Body) {
        let Some(live_set) = &self.file.live_set else { return };
        let closed = sys::lock(live_set).close(body);
        for note in closed {
            let payload = NotePayload::checkpoint(&note, self.file.timeline.clock.now_ns());
            if let Some(lane) = self.lane_for(payload.stored_len(), None) {
                lane.checkpoint(&payload);
            }
        }
    }

    fn whole_note(&self, origin: &Annotations, began: Moment, call: Option<(Api, i32)>, body: Body) -> Note {
        let Annotations { stack, op, .. } = origin.clone();
        let call = call.map(|(api, status)| Call { api: api.name.into(), status: Some(status), host_ns: None });
        let time_ns = self.file.timeline.clock.calibrate(began.time).time_ns;
        Note { body, tid: self.tid, time_ns, next_id: began.next_id, call, stack, op }
    }
}

impl Writer for RecordWriter {
    fn hand_to(&mut self, tid: u32) {
        self.tid = tid;
        self.lane.iter_mut().chain(&mut self.parked).for_each(|lane| lane.hand_to(tid));
    }

    fn now(&mut self) -> Moment {
        Moment { time: self.file.timeline.clock.ticks(), next_id: self.file.timeline.next_id() }
    }

    fn begin_launch(
        &mut self,
        launch: &LaunchRecord<'_>,
        stored: &mut StoredShape,
        id: Option<LaunchId>,
    ) -> PendingRecord {
        let (timeline, len) = (self.file.timeline, launch.args.len());
        let take_id = || id.unwrap_or_else(|| timeline.take_ids(1));
        self.file.name(launch.shape.api);
        let Some(lane) = self.lane_for(len, id.map(Order::at)) else {
            return self.lose(1, take_id());
        };
        lane.make_room(len);
        let began = Moment { next_id: take_id(), time: lane.clock.ticks() };
        lane.write_shape(stored, began.next_id);
        lane.annotate(launch.annotations);
        let stamp = lane.stamp(Order::at(began.next_id), began.time);
        let (open, room) = lane.encoder.timed(kind::LAUNCH, stored.record.slot, stamp, len);
        room[..len].copy_from_slice(launch.args);
        lane.launches += 1;
        lane.commit();
        PendingRecord { began, place: Some(lane.hold(open)) }
    }

    fn end_launch(&mut self, pending: PendingRecord, _: &LaunchRecord<'_>, status: i32) {
        self.finish(pending, status);
    }

    fn begin_replay(&mut self, replay: &ReplayRecord<'_>, stored: &mut StoredChanges) -> PendingRecord {
        let (timeline, api, kernels) =
            (self.file.timeline, self.file.name(replay.site.api), replay.launch.kernels.into());
        let mut payload = NotePayload::replay(&replay.launch, replay.launch.graph, replay.changed_count);
        if let Some(collectives) = replay.collectives {
            payload = payload.with_collectives(collectives.list.id, collectives.counters);
        }
        let Some(lane) = self.lane_for_replay(replay, payload.stored_len(), stored) else {
            return self.lose(kernels, timeline.take_ids(1 + kernels));
        };
        let began = Moment { next_id: timeline.take_ids(1 + kernels), time: lane.clock.ticks() };
        lane.add_stream(replay.launch.stream, began.next_id);
        let place = lane
            .note(api, Order::at(began.next_id), began.time, &payload, &replay.site.annotations)
            .map(|open| lane.hold(open));
        lane.launches += kernels;
        PendingRecord { began, place }
    }

    fn end_replay(&mut self, pending: PendingRecord, _: &ReplayRecord<'_>, status: i32) {
        self.finish(pending, status);
    }

    fn begin_call(&mut self, site: &CallSite, body: &Body) -> PendingRecord {
        self.note_closing(body);
        let (api, payload, began) = (self.file.name(site.api), NotePayload::of(body), self.now());
        let lane = self.lane_for(payload.stored_len(), None);
        let order = Order::before(began.next_id);
        let place = lane.and_then(|lane| {
            lane.note(api, order, began.time, &payload, &site.annotations).map(|open| lane.hold(open))
        });
        PendingRecord { began, place }
    }

    fn end_call(&mut self, pending: PendingRecord, site: &CallSite, body: Body, status: i32) {
        if pending.place.is_some() {
            self.finish(pending, status);
        } else {
            let ended = self.now();
            self.write(pending.began, ended, Some((site, status)), body);
        }
    }

    fn begin_collective(&mut self, site: &CallSite, collective: &Collective) -> PendingRecord {
        let (api, began) = (self.file.name(site.api), self.now());
        let lane = self.lane_for(size_of::<StoredCollective>(), None);
        PendingRecord {
            began,
            place: lane.map(|lane| lane.begin_collective(api, began, collective, &site.annotations)),
        }
    }

    fn end_collective(&mut self, pending: &PendingRecord, site: &CallSite, collective: &Collective, status: i32) {
        match pending.place.and_then(|place| Some((place, self.lane_of(place)?))) {
            Some((place, lane)) => lane.end_collective(place.open, collective, status, pending.began.time),
            None => self.end_call(*pending, site, Body::Collective(*collective), status),
        }
    }

    fn withdraw(&mut self, pending: PendingRecord) {
        let Some(place) = pending.place else { return };
        match self.lane_of(place) {
            Some(lane) => lane.withdraw(place.open),
            None => self.declare_sealed_early(),
        }
    }

    fn write_from(&mut self, origin: &Annotations, began: Moment, ended: Moment, call: Option<(Api, i32)>, body: Body) {
        self.note_opening(origin, began, call, &body);
        self.note_closing(&body);
        let (api, outcome) = match call {
            Some((api, status)) => {
                (self.file.name(api), Outcome::new(status, Some(ended.time.saturating_sub(began.time))))
            }
            None => (0, Outcome::new(0, None)),
        };
        let (payload, order) = (NotePayload::of(&body), Order::before(began.next_id));
        let Some(lane) = self.lane_for(payload.stored_len(), Some(order)) else {
            return;
        };
        match lane.note(api, order, began.time, &payload, origin) {
            Some(open) => lane.set_outcome(open, outcome),
            None => self.file.define(&Entry::Note { note: self.whole_note(origin, began, call, body) }),
        }
    }
}

impl RecordWriter {
    /// A lane with room for the replay's `len` bytes, whose chunk has the nodes that differ from the dictionary's.
    fn lane_for_replay(
        &mut self,
        replay: &ReplayRecord<'_>,
        len: usize,
        stored: &mut StoredChanges,
    ) -> Option<&mut Lane> {
        let patch_len = |record: &NodeRecord| {
            4 + size_of::<record::Patch>() + record.node.args.as_deref().map_or(0, <[u8]>::len).next_multiple_of(4)
        };
        let lane = self.lane_for(len, None)?;
        lane.make_room(len);
        if replay.changed_count == 0 || *stored == (StoredChanges { chunk: lane.chunk, version: replay.version }) {
            return self.lane.as_mut();
        }
        let all_len: usize = replay.nodes.records().filter(|record| record.changed_at > 0).map(patch_len).sum();
        let lane = self.lane_for(all_len + len, None)?;
        if all_len + len <= MOST_IN_ONE_CHUNK {
            lane.make_room(all_len + len);
        }
        let known_version = if stored.chunk == lane.chunk { stored.version } else { 0 };
        for (at, record) in (0..).zip(replay.nodes.records()).filter(|(_, record)| record.changed_at > known_version) {
            let node = &record.node;
            let config = record::Config::new(record.kernel, &node.shape)
                .with(config::VALUES, node.args.is_some())
                .with(config::DISABLED, !node.enabled)
                .with(config::HIDDEN, node.hidden);
            lane.make_room(patch_len(record));
            let patch = record::Patch { graph: replay.launch.graph, node: at, config };
            lane.encoder.plain(kind::GRAPH_PATCH, &patch, node.args.as_deref().unwrap_or_default());
        }
        lane.make_room(len);
        *stored = StoredChanges { chunk: lane.chunk, version: replay.version };
        Some(lane)
    }
}
