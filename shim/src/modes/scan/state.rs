//! What the scan knows of the process, which one lock guards.

use std::collections::BTreeMap;
use std::sync::Arc;

use cudatrace_trace::event::{LaunchId, MAX_BUFFERS};

use super::memory::LiveMemory;
use super::operators::OperatorTraits;
use super::plan::{Known, Reach};
use super::signature::Signature;
use crate::knowledge::kernels::ResolvedKernel;
use crate::sys::Map;

/// No hook says when a captured launch can no longer be instantiated.
const MOST_CAPTURES: usize = 1 << 16;

#[derive(Default)]
pub struct State {
    pub memory: LiveMemory,
    pub known: Known,
    pub signatures: Signatures,
    pub captures: BTreeMap<LaunchId, Arc<Reach>>,
}

#[derive(Default)]
pub struct Signatures {
    /// By the kernel's number.
    by_kernel: Map<u32, Signature>,
    /// Some launch has reached more buffers than a trace holds.
    pub has_overflowed: bool,
}

impl Signatures {
    pub fn reach(&mut self, kernel: &ResolvedKernel, packed: &[u8], op: OperatorTraits, memory: &LiveMemory) -> Reach {
        let signature = self.by_kernel.entry(kernel.id).or_insert_with(|| Signature::of(&kernel.kernel));
        let mut reach = Reach::of(&kernel.kernel, signature, packed, op, memory);
        self.has_overflowed |= reach.keep_first(MAX_BUFFERS);
        reach
    }
}

impl State {
    /// By the time of a replay, the tensors of its capture are freed, or are others.
    pub fn add_capture(&mut self, id: LaunchId, mut reach: Reach) {
        for target in reach.targets.iter_mut().filter(|target| target.region.notes.is_from_capture) {
            target.is_reborn = target.region.notes.take_newness();
        }
        if self.captures.len() == MOST_CAPTURES {
            self.captures.pop_first();
        }
        self.captures.insert(id, Arc::new(reach));
    }
}
