//! Pairs CUPTI's kernel records with our launches.
//!
//! CUPTI's own way is to record every API call as well, which costs as much again. Instead, launches
//! of one kernel with the same dimensions, from one thread to one stream, run in the order of their ids.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use cudatrace_trace::event::{Body, Dim3, LaunchId, Loss, LossKind};

use crate::output::LateResult;
use crate::sys::Map;

/// If this many launches are waiting, their records are not coming, and they are given up.
const MOST_WAITING: u64 = 1 << 21;

/// What a launch and its record have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub place: Place,
    /// The launching thread, where CUPTI keeps threads apart; else 0, as for a graph.
    pub thread: usize,
    pub symbol_hash: u64,
    pub grid: Dim3,
    pub block: Dim3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// By CUPTI's number for it.
    Stream(u32),
    /// CUPTI would not number the stream.
    UnknownStream,
    /// A graph runs its branches on streams of its own, so only the device is known.
    Graph(u32),
}

#[derive(Default)]
pub struct Join {
    waiting: Map<Signature, VecDeque<LaunchId>>,
    waiting_count: u64,
    given_up: u64,
}

impl Join {
    /// These launches failed, so no record will come.
    pub fn cancel(&mut self, cancelled: &RangeInclusive<LaunchId>) {
        self.waiting.values_mut().for_each(|ids| ids.retain(|waiting| !cancelled.contains(waiting)));
        self.waiting_count = self.waiting.values().map(|ids| ids.len() as u64).sum();
    }

    pub fn wait_for(&mut self, id: LaunchId, signature: Signature) {
        if self.waiting_count == MOST_WAITING {
            self.given_up += std::mem::take(&mut self.waiting_count);
            self.waiting.clear();
        }
        self.waiting.entry(signature).or_default().push_back(id);
        self.waiting_count += 1;
    }

    /// The oldest such launch from `first_id` on.
    pub fn take(&mut self, signature: Signature, first_id: LaunchId) -> Option<LaunchId> {
        let mut take = |signature| {
            let ids = self.waiting.get_mut(&signature)?;
            ids.remove(ids.partition_point(|&id| id < first_id))
        };
        let is_plain = !matches!(signature.place, Place::Graph(_));
        let id = take(signature)
            .or_else(|| is_plain.then(|| take(Signature { place: Place::UnknownStream, ..signature }))?)?;
        self.waiting_count -= 1;
        Some(id)
    }

    /// A launch's record came without times.
    pub fn give_up_one(&mut self) {
        self.given_up += 1;
    }

    /// Keeps memory flat in a job whose dimensions keep changing.
    pub fn tidy(&mut self) {
        if self.waiting.len() > 4096 {
            self.waiting.retain(|_, ids| !ids.is_empty());
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting_count > 0
    }

    pub fn untimed(&self) -> u64 {
        self.waiting_count + self.given_up
    }
}

/// What the trace says of launches that were to be timed, and were not.
pub fn untimed_loss(launches: u64) -> Option<LateResult> {
    let reason = "launches have no GPU time, because they had not finished when timing ended or none was reported";
    let loss = Loss { kind: LossKind::GpuTimes, count: Some(launches), reason: reason.to_owned() };
    (launches > 0).then(|| LateResult::Note(Body::Loss(loss).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: Signature =
        Signature { place: Place::Stream(7), thread: 1, symbol_hash: 5, grid: [1; 3], block: [32, 1, 1] };

    fn waiting(launches: impl IntoIterator<Item = (LaunchId, Signature)>) -> Join {
        let mut join = Join::default();
        launches.into_iter().for_each(|(id, signature)| join.wait_for(id, signature));
        join
    }

    #[test]
    fn equal_launches_get_their_records_in_order() {
        let mut join = waiting([(1, KERNEL), (2, KERNEL)]);
        assert_eq!([(); 3].map(|()| join.take(KERNEL, 0)), [Some(1), Some(2), None]);
        assert_eq!(join.untimed(), 0);
    }

    #[test]
    fn a_record_goes_only_to_a_launch_that_agrees_in_everything() {
        for other in [
            Signature { place: Place::Stream(8), ..KERNEL },
            Signature { place: Place::Graph(0), ..KERNEL },
            Signature { thread: 2, ..KERNEL },
            Signature { symbol_hash: 6, ..KERNEL },
            Signature { grid: [2, 1, 1], ..KERNEL },
            Signature { block: [64, 1, 1], ..KERNEL },
        ] {
            assert_eq!(waiting([(1, KERNEL), (2, other)]).take(other, 0), Some(2), "{other:?}");
        }
    }

    #[test]
    fn a_buffer_that_overtakes_another_leaves_the_earlier_launches_waiting() {
        let mut join = waiting((1..=4).map(|id| (id, KERNEL)));
        assert_eq!([3, 3, 3, 0].map(|first_id| join.take(KERNEL, first_id)), [Some(3), Some(4), None, Some(1)]);
        assert_eq!(join.untimed(), 1);
    }

    #[test]
    fn a_stream_without_a_number_takes_any_streams_record_but_no_graphs() {
        let mut join = waiting([(1, Signature { place: Place::UnknownStream, ..KERNEL })]);
        assert_eq!(join.take(Signature { place: Place::Graph(0), ..KERNEL }, 0), None);
        assert_eq!(join.take(KERNEL, 0), Some(1));
    }

    #[test]
    fn a_graphs_kernel_takes_no_record_of_another_gpu() {
        let on = |device| Signature { place: Place::Graph(device), ..KERNEL };
        assert_eq!(waiting([(1, on(0)), (2, on(1))]).take(on(1), 0), Some(2));
    }

    #[test]
    fn a_failed_launch_takes_no_record_and_is_not_missed() {
        let mut join = waiting((1..=4).map(|id| (id, KERNEL)));
        join.cancel(&(1..=3));
        assert_eq!((join.take(KERNEL, 0), join.untimed()), (Some(4), 0));
    }

    #[test]
    fn launches_whose_records_never_come_are_given_up_and_counted() {
        let mut join = waiting((0..=MOST_WAITING).map(|id| (id, KERNEL)));
        assert_eq!((join.take(KERNEL, 0), join.untimed()), (Some(MOST_WAITING), MOST_WAITING));
    }
}
