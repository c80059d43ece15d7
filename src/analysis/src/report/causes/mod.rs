//! What costs a step its time, by call site.
//!
//! As events come, [`calls`] and [`waste`] pick out those that can be to blame, which wait until the
//! launch after them has its step. [`charge`] then divides the time since the launch before among
//! them, in a [`ledger`]. In the end [`rank`] keeps what recurs and is large enough to act on.

mod calls;
mod charge;
mod ledger;
mod rank;
mod suspect;
mod text;
mod waste;

use std::collections::VecDeque;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Launch, Modes, Note, Stack};
use cudatrace_trace::settings::Timing;
use foldhash::HashMap;

use super::bound::cost_of_a_call_ns;
use super::sample::{KernelRow, Phase, Sample};
use crate::model::ProcessModel;
use calls::HostCalls;
use charge::Accountant;
pub(super) use rank::Evidence;
use suspect::Suspect;
use waste::Kernels;

/// Only a window that is searched for a step is long enough to have more.
const MOST_WAITING: usize = 1 << 18;

/// Follows one process.
#[derive(Debug)]
pub(super) struct Investigation {
    calls: HostCalls,
    kernels: Kernels,
    stacks: HashMap<u32, Arc<Stack>>,
    /// Each with the number of launches before it.
    waiting: VecDeque<(u64, Suspect)>,
    /// The launches before which a suspect found no room. Their time is left out.
    unexamined: VecDeque<u64>,
    launches: u64,
    settled: u64,
    accountant: Accountant,
}

impl Investigation {
    pub fn new(modes: &Modes) -> Self {
        Self {
            calls: HostCalls::default(),
            kernels: Kernels::default(),
            stacks: HashMap::default(),
            waiting: VecDeque::new(),
            unexamined: VecDeque::new(),
            launches: 0,
            settled: 0,
            accountant: Accountant::new(cost_of_a_call_ns(modes, modes.timing == Timing::Events)),
        }
    }

    /// Takes every launch that becomes a sample.
    #[inline]
    pub fn launch(&mut self, launch: &Launch<'_>, sample: &Sample) {
        self.keep(launch.stack);
        if let Some(suspect) = self.kernels.recompiled(launch, sample) {
            self.hold(suspect);
        }
        if let Some(suspect) = self.kernels.wasteful(launch, sample) {
            self.hold(suspect);
        }
        self.launches += 1;
    }

    /// `launches` says whether the note's thread is one that launches kernels.
    pub fn note(&mut self, note: &Note, launches: impl FnOnce() -> bool) {
        if let Body::Device(device) = &note.body {
            self.kernels.meet_device(device);
        } else if let Body::GraphLaunch(_) = &note.body {
            self.keep(note.stack.as_ref());
        }
        if let Some(suspect) = self.calls.suspect(note, launches).filter(|_| self.launches > 0) {
            self.keep(note.stack.as_ref());
            self.hold(suspect);
        }
    }

    #[inline]
    fn keep(&mut self, stack: Option<&Arc<Stack>>) {
        if let Some(stack) = stack {
            self.stacks.entry(stack.id).or_insert_with(|| stack.clone());
        }
    }

    #[inline(never)]
    fn hold(&mut self, suspect: Suspect) {
        if self.waiting.len() < MOST_WAITING {
            self.waiting.push_back((self.launches, suspect));
        } else if self.unexamined.back() != Some(&self.launches) {
            self.unexamined.push_back(self.launches);
        }
    }

    /// Charges the first `settled` launches of the window, whose phases are now known.
    pub fn settle(&mut self, window: &[Sample], settled: usize) {
        let mut suspects = Vec::new();
        for (at, sample) in window[..settled].iter().enumerate() {
            suspects.clear();
            while self.waiting.front().is_some_and(|next| next.0 <= self.settled) {
                suspects.extend(self.waiting.pop_front().map(|next| next.1));
            }
            let is_whole = self.unexamined.front() != Some(&self.settled);
            if !is_whole {
                self.unexamined.pop_front();
            }
            self.accountant.add(&suspects, sample, window.get(at + 1), is_whole);
            self.settled += 1;
        }
    }

    /// What was found during the steps of `phase`, or throughout.
    pub fn finish(
        self,
        phase: Option<Phase>,
        model: &ProcessModel,
        kernel_name: &dyn Fn(KernelRow) -> String,
    ) -> Evidence {
        let call_cost_ns = self.accountant.call_cost_ns;
        let ledger = self.accountant.into_ledger(phase);
        let rows = ledger.entries.keys().filter_map(|key| key.subject.kernel());
        Evidence {
            kernel_names: rows.map(|row| (row, kernel_name(row))).collect(),
            ledger,
            stacks: self.stacks,
            has_steps: phase.is_some(),
            knows_pinned: !model.gaps.may_lack_anything(),
            call_cost_ns,
        }
    }
}
