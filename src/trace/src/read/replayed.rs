//! Lists the collectives of a graph's replay, each just before the kernel that carries it.

use std::sync::Arc;

use super::cursor::Head;
use super::decode::fields;
use super::dictionary::Dictionary;
use crate::event::{CapturedCollective, GraphLaunch, LaunchId, Loss, LossKind, Note};
use crate::format::record;

#[derive(Debug)]
pub(super) struct Replayed {
    calls: Arc<[CapturedCollective]>,
    counters: Vec<u64>,
    listed: usize,
    tid: u32,
    time_ns: u64,
}

impl Replayed {
    /// `None` for a replay that has no collectives, or that the driver refused.
    pub fn of(head: &Head, payload: &[u8], dictionary: &Dictionary, losses: &mut Vec<Loss>) -> Option<Self> {
        let rest = payload.get(size_of::<record::Replay>()..).filter(|_| head.status.unwrap_or(0) == 0)?;
        let Some(calls) = dictionary.collectives.get(&fields(rest)?).cloned() else {
            let reason = format!("the collectives of graph launch #{} are not in the recording", head.id);
            losses.push(Loss { kind: LossKind::Damaged, count: None, reason });
            return None;
        };
        let counters = rest[size_of::<u32>()..].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        Some(Self { calls, counters, listed: 0, tid: head.tid, time_ns: head.time_ns })
    }

    /// The next one, if it is due before the kernel `id` of `launch`.
    #[inline]
    pub fn take_before(&mut self, launch: &GraphLaunch, id: LaunchId) -> Option<Note> {
        let next =
            self.calls.get(self.listed).filter(|it| it.collective.launches.first <= id.saturating_sub(launch.id))?;
        self.listed += 1;
        Some(Note { tid: self.tid, time_ns: self.time_ns, ..next.at_replay(launch, &self.counters) })
    }
}
