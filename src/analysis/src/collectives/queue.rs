//! One process's calls that are not known to have finished, and which of them wait for which.

use std::collections::VecDeque;

use cudatrace_trace::event::{Collective, Note, Operation};

use super::channel::{BatchKey, Slot};
use crate::model::{Order, StreamOp};

/// Older calls are taken to have finished. A rank that is absent from one is absent from the later ones too.
const MOST_CALLS: usize = 4096;

#[derive(Debug, Default)]
pub struct Queue {
    /// Oldest first.
    pub batches: VecDeque<Batch>,
    calls: usize,
    /// The last batch on each stream, by its number.
    latest: Vec<(StreamOp, u64)>,
    key: Option<BatchKey>,
}

/// A call, or those that are launched together.
#[derive(Debug)]
pub struct Batch {
    pub number: u64,
    /// The batches that must finish before it begins.
    pub after: Vec<u64>,
    pub calls: Vec<Queued>,
    op: StreamOp,
}

#[derive(Clone, Copy, Debug)]
pub struct Queued {
    pub slot: Slot,
    /// It cannot end, nor let later calls begin, until every member has come to it.
    pub surely_blocks: bool,
}

/// A rank that only gives data may leave it in a buffer and go on, and a graph's branches run side by side.
pub fn surely_blocks(call: &Collective) -> bool {
    let is_root = call.root.and_then(|root| u32::try_from(root).ok()) == Some(call.rank);
    let only_gives = match call.operation {
        Operation::Send | Operation::Unknown => true,
        Operation::Broadcast | Operation::Scatter => is_root || call.ranks > 2,
        Operation::Reduce | Operation::Gather => !is_root,
        _ => false,
    };
    !only_gives && call.graph.is_none() && call.count > 0
}

impl Queue {
    pub fn add(&mut self, order: &Order, note: &Note, call: &Collective, slot: Slot) {
        let (op, key) = (StreamOp::of_note(note, call.stream, order.device_of(call.stream)), BatchKey::of(call));
        let number = self.batches.back().map_or(0, |last| last.number);
        if std::mem::replace(&mut self.key, key) != key || key.is_none() || self.batches.is_empty() {
            self.trim(order);
            self.batches.push_back(Batch { number: number + 1, after: Vec::new(), calls: Vec::new(), op });
        }
        let Some(batch) = self.batches.back_mut() else { return };
        let earlier = self.latest.iter().filter(|(earlier, number)| {
            *number != batch.number && (earlier.stream == op.stream || order.is_before(earlier, &op))
        });
        for (_, number) in earlier {
            if !batch.after.contains(number) {
                batch.after.push(*number);
            }
        }
        batch.calls.push(Queued { slot, surely_blocks: surely_blocks(call) });
        self.latest.retain(|(earlier, _)| earlier.stream != op.stream);
        self.latest.push((op, batch.number));
        self.calls += 1;
    }

    fn trim(&mut self, order: &Order) {
        while let Some(oldest) = self.batches.front().filter(|it| self.calls > MOST_CALLS || order.has_finished(&it.op))
        {
            self.calls -= oldest.calls.len();
            self.latest.retain(|(_, number)| *number != oldest.number);
            self.batches.pop_front();
        }
    }

    /// Takes what is known in the end.
    pub fn finish(&mut self, order: &Order) {
        self.batches.retain(|batch| !order.has_finished(&batch.op));
        self.batches.shrink_to_fit();
    }
}
