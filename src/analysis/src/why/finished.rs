//! Which launches are known to have finished.

use std::collections::HashMap;

use cudatrace_trace::event::{Body, Direction, Event, LaunchId, Note};

/// One call that put work on a stream: a launch, or a graph launch with all of its kernels.
#[derive(Clone, Copy, Debug, Default)]
pub struct Submission {
    pub id: LaunchId,
    pub last_id: LaunchId,
    pub tid: u32,
    pub stream: u32,
    pub device: Option<u32>,
    pub time_ns: u64,
    /// `None` if it never returned.
    pub returned_ns: Option<u64>,
}

impl Submission {
    /// The submission that `event` is or begins. A graph's kernels belong to the one before them.
    pub fn of(event: Event<'_>, before: &Self) -> Option<Self> {
        let returned = |status: Option<i32>, host_ns: Option<u64>| {
            status.map(|_| event.time_ns().saturating_add(host_ns.unwrap_or(0)))
        };
        match event {
            Event::Launch(launch) if launch.captured => None,
            Event::Launch(launch) if (before.id..=before.last_id).contains(&launch.id) => None,
            Event::Launch(launch) => Some(Self {
                id: launch.id,
                last_id: launch.id,
                tid: launch.tid,
                stream: launch.stream,
                device: launch.device,
                time_ns: launch.time_ns,
                returned_ns: returned(launch.status, launch.host_ns),
            }),
            Event::Note(note) => match note.body {
                Body::GraphLaunch(graph) => Some(Self {
                    id: graph.id,
                    last_id: graph.id.saturating_add(graph.kernels.into()),
                    tid: note.tid,
                    stream: graph.stream,
                    device: graph.device,
                    time_ns: note.time_ns,
                    returned_ns: (note.call.as_ref()).and_then(|it| returned(it.status, it.host_ns)),
                }),
                _ => None,
            },
        }
    }
}

/// A call that the GPU has come past.
#[derive(Clone, Copy, Debug)]
pub struct Proof {
    pub before_id: LaunchId,
    pub tid: u32,
    pub time_ns: u64,
}

impl Proof {
    /// An id is taken before the driver is called, so another thread's launch with a smaller id is
    /// surely ahead only if its call had returned.
    fn covers(&self, work: &Submission) -> bool {
        work.last_id < self.before_id && (work.tid == self.tid || work.returned_ns.is_some_and(|ns| ns <= self.time_ns))
    }
}

/// The furthest proof for each stream and device.
#[derive(Debug, Default)]
pub struct Finished {
    streams: HashMap<u32, Proof>,
    devices: HashMap<Option<u32>, Proof>,
    /// From the last launch that each stream's mark says has finished.
    pub marks: HashMap<u32, Proof>,
    /// The furthest that any wait reached, on whatever stream.
    pub last_wait_id: LaunchId,
}

impl Finished {
    pub fn apply(&mut self, note: &Note) {
        if note.call.as_ref().is_some_and(|it| it.status != Some(0)) {
            return;
        }
        let (stream, device, before_id) = match note.body {
            Body::Sync(wait) => (wait.stream, wait.device, wait.before_id),
            // No other copy is sure to have happened when its call returns.
            Body::Copy(copy) if copy.blocking && copy.direction == Direction::DeviceToHost => {
                let before_id = if copy.bytes == 0 { 0 } else { note.next_id };
                (Some(copy.stream), None, before_id)
            }
            _ => return,
        };
        let proof = Proof { before_id, tid: note.tid, time_ns: note.time_ns };
        let known = match stream {
            Some(stream) => self.streams.entry(stream).or_insert(proof),
            None => self.devices.entry(device).or_insert(proof),
        };
        if before_id >= known.before_id {
            *known = proof;
        }
        self.last_wait_id = self.last_wait_id.max(before_id);
    }

    pub fn by_waits(&self, work: &Submission) -> bool {
        let proofs = [self.streams.get(&work.stream), self.devices.get(&work.device)];
        proofs.into_iter().flatten().any(|it| it.covers(work))
    }

    pub fn by_marks(&self, work: &Submission) -> bool {
        (self.marks.get(&work.stream)).is_some_and(|proof| proof.covers(work))
    }

    /// Whether a copy on `stream` has been made. Its device is not recorded.
    pub fn has_copied(&self, stream: u32, copy: &Note) -> bool {
        let mut waits = self.streams.get(&stream).into_iter().chain(self.devices.values());
        waits.any(|it| it.before_id >= copy.next_id && it.time_ns > copy.time_ns)
            || (self.marks.get(&stream)).is_some_and(|it| it.before_id > copy.next_id)
    }

    /// Whether all of a stream's launches up to `id` have finished, the unrecorded ones too.
    pub fn is_past(&self, stream: u32, device: Option<u32>, id: LaunchId) -> bool {
        let proofs = [self.streams.get(&stream), self.marks.get(&stream)];
        proofs.into_iter().flatten().any(|it| it.before_id > id) || self.device_is_past(device, id)
    }

    pub fn device_is_past(&self, device: Option<u32>, id: LaunchId) -> bool {
        (self.devices.get(&device)).is_some_and(|proof| proof.before_id > id)
    }
}
