//! What the scan keeps with each tensor and allocation.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use cudatrace_trace::event::Operator;

use super::operators::{OperatorTraits, maker};
use crate::knowledge::memory;

pub type Region = memory::Region<History>;
pub type LiveMemory = memory::LiveMemory<History>;

#[derive(Debug, Default)]
pub struct History {
    /// The [`call`](OperatorTraits::call) in which it was made.
    pub call: Option<u32>,
    /// The operator that asked for it, if its extent is known.
    pub maker: Option<u32>,
    pub is_from_capture: bool,
    is_reached: AtomicBool,
    /// The number of the one stream that has used it; 0 for none, and the largest for several.
    stream: AtomicU32,
}

impl History {
    pub fn of_tensor(op: Option<&Operator>, has_extent: bool, is_from_capture: bool) -> Self {
        Self {
            call: OperatorTraits::of(op).call,
            maker: maker(op).filter(|_| has_extent),
            is_from_capture,
            ..Self::default()
        }
    }

    /// True once.
    pub fn take_newness(&self) -> bool {
        !self.is_reached.swap(true, Relaxed)
    }

    /// Returns whether no other stream has used it.
    pub fn use_on(&self, stream: u32) -> bool {
        let is_alone = [0, stream].contains(&self.stream.load(Relaxed));
        self.stream.store(if is_alone { stream } else { u32::MAX }, Relaxed);
        is_alone
    }
}
