//! Which launches carry which collectives.

use std::collections::VecDeque;

use cudatrace_trace::event::{Collective, Launch, Note};

/// Their launches follow at once, so more than these wait only for launches that the trace lacks.
const MOST_WAITING: usize = 8192;

/// How the names begin of the kernels that do NCCL's collectives, and not its housekeeping.
const CARRIERS: [&str; 3] = ["ncclDevKernel", "ncclKernel", "ncclSym"];

/// Takes a process's collectives and launches in order.
#[derive(Debug, Default)]
pub struct Carriers {
    /// With whether NCCL had yet to launch it when its record was last written.
    waiting: VecDeque<(Collective, bool)>,
    /// By a kernel's index.
    is_nccls: Vec<Option<bool>>,
    carried: Vec<Collective>,
    /// Some call's launches are not recorded with it, so a kernel without a call may be its second.
    has_late_launches: bool,
    last_group: Option<u32>,
}

impl Carriers {
    pub fn add(&mut self, note: &Note, call: &Collective) {
        let is_late = call.in_progress || note.call.as_ref().is_some_and(|call| call.status.is_none());
        self.has_late_launches |= is_late;
        // A communicator takes up nothing new before it has launched the last, so what still waits had no kernel.
        if is_late && call.group.is_none_or(|group| self.last_group.replace(group) != Some(group)) {
            self.waiting
                .retain(|(old, is_late)| !is_late || (old.communicator, old.rank) != (call.communicator, call.rank));
        }
        if !call.captured && (is_late || !call.launches.is_empty()) {
            if self.waiting.len() == MOST_WAITING {
                self.waiting.pop_front();
            }
            self.waiting.push_back((*call, is_late && call.launches.is_empty()));
        }
    }

    /// The collectives that a launch carries; `None` if it is none of NCCL's.
    #[inline(always)]
    pub fn carried_by(&mut self, launch: &Launch<'_>) -> Option<&[Collective]> {
        let is_plain = self.waiting.is_empty() && self.is_nccls.get(launch.kernel().index) == Some(&Some(false));
        if is_plain { None } else { self.look_into(launch) }
    }

    #[inline(never)]
    fn look_into(&mut self, launch: &Launch<'_>) -> Option<&[Collective]> {
        let kernel = launch.kernel();
        if self.is_nccls.len() <= kernel.index {
            self.is_nccls.resize(kernel.index + 1, None);
        }
        let by_name = || {
            let may_be = kernel.facts.symbol.as_ref().is_some_and(|symbol| symbol.contains("nccl"));
            may_be && CARRIERS.iter().any(|start| kernel.short_name().starts_with(start))
        };
        let is_nccls = *self.is_nccls[kernel.index].get_or_insert_with(by_name);
        if launch.captured || !is_nccls && self.waiting.is_empty() {
            return None;
        }
        self.take(launch, is_nccls);
        (is_nccls || !self.carried.is_empty()).then_some(&self.carried)
    }

    fn take(&mut self, launch: &Launch<'_>, is_nccls: bool) {
        self.carried.clear();
        let late = self.waiting.iter().find(|(call, is_late)| is_nccls && *is_late && call.stream == launch.stream);
        let late = late.map(|(call, _)| *call);
        self.waiting.retain(|(call, is_late)| {
            let is_with = |it: Collective| *call == it || it.group.is_some() && call.group == it.group;
            let is_carried = if *is_late { late.is_some_and(is_with) } else { call.launches.contains(launch.id) };
            self.carried.extend(is_carried.then_some(*call));
            if *is_late { !is_carried } else { call.launches.last() > Some(launch.id) }
        });
    }

    /// Whether a launch is one of NCCL's collectives, with no call to say which.
    #[inline]
    pub fn is_bare(&mut self, launch: &Launch<'_>) -> bool {
        self.carried_by(launch).is_some_and(<[_]>::is_empty) && !(self.has_late_launches && launch.graph.is_none())
    }
}
