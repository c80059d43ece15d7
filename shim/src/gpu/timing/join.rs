//! Pairs CUPTI's kernel records with our launches.
//!
//! CUPTI's own way is to record every API call as well, which costs as much again. Instead, launches
//! of one kernel with the same dimensions, from one thread to one stream, run in the order of their ids.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use cudatrace_trace::event::{Dim3, LaunchId};

use crate::Map;
use crate::graph::Node;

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
    /// A graph runs its branches on streams of its own.
    Graph,
}

/// What launching threads hand over.
pub enum Notice {
    Kernel(LaunchId, Signature),
    Graph(LaunchId, Arc<Vec<Node>>),
    /// The launch failed, so no record will come.
    Cancel(RangeInclusive<LaunchId>),
}

#[derive(Default)]
pub struct Join {
    waiting: Map<Signature, VecDeque<LaunchId>>,
    waiting_count: u64,
    given_up: u64,
}

impl Join {
    pub fn add(&mut self, notice: Notice) {
        match notice {
            Notice::Kernel(id, signature) => self.wait_for(id, signature),
            Notice::Graph(id, nodes) => {
                let mut last = id;
                for node in nodes.iter().filter(|node| node.node.enabled) {
                    last += 1;
                    let (shape, symbol_hash) = (&node.node.shape, node.known.symbol_hash);
                    if !node.node.hidden {
                        self.wait_for(
                            last,
                            Signature {
                                place: Place::Graph,
                                thread: 0,
                                symbol_hash,
                                grid: shape.grid,
                                block: shape.block,
                            },
                        );
                    }
                }
            }
            Notice::Cancel(cancelled) => {
                self.waiting.values_mut().for_each(|ids| ids.retain(|waiting| !cancelled.contains(waiting)));
                self.waiting_count = self.waiting.values().map(|ids| ids.len() as u64).sum();
            }
        }
    }

    fn wait_for(&mut self, id: LaunchId, signature: Signature) {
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
        let is_plain = signature.place != Place::Graph;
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

    pub fn untimed(&self) -> u64 {
        self.waiting_count + self.given_up
    }
}
