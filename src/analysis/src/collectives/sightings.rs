//! Reads the few calls that an answer is about, with one more pass over each process that has any.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use cudatrace_trace::event::{Body, Collective, CommunicatorId, Event, Stack};
use cudatrace_trace::read::Error;
use foldhash::HashMap;

use super::channel::{Channel, Member, Slot, Traffic, signature};
use super::job::{Job, ProcessIndex};
use crate::pass::Pass;

/// Longer than a step of most jobs.
const HISTORY: usize = 4096;

#[derive(Clone, Debug)]
pub struct Sighting {
    pub call: Collective,
    pub process: ProcessIndex,
    pub tid: u32,
    pub time_ns: u64,
    /// Among the process's calls.
    pub position: u64,
    pub stack: Option<Arc<Stack>>,
    pub is_selected: bool,
    /// The signatures of the member's calls before it on its channel, where they were asked for.
    pub history: Vec<u64>,
    /// The number of the last collective before it on the communicator that was asked about.
    pub counts: Vec<(CommunicatorId, u64)>,
}

#[derive(Default)]
pub struct Wanted(BTreeMap<ProcessIndex, HashMap<Slot, Want>>);

#[derive(Default)]
pub struct Want {
    pub has_history: bool,
    pub counts_of: Vec<CommunicatorId>,
}

pub type Sightings = HashMap<Slot, Sighting>;

impl Wanted {
    pub fn add(&mut self, process: ProcessIndex, slot: Slot) -> &mut Want {
        self.0.entry(process).or_default().entry(slot).or_default()
    }

    pub fn read(self, pass: Pass<'_>, job: &Job) -> Result<Sightings, Error> {
        let mut found = Sightings::default();
        for (process, wanted) in self.0 {
            let with_history = wanted.iter().filter(|(_, want)| want.has_history);
            let mut histories: HashMap<(Channel, Member), VecDeque<u64>> =
                with_history.map(|(slot, _)| ((slot.channel, slot.member), VecDeque::new())).collect();
            let (mut counts, mut position) = (HashMap::<CommunicatorId, u64>::default(), 0);
            let mut events = pass.trace.sources[job.accounts[process].index].events(pass.selection)?;
            while events.advance_any() {
                let is_selected = events.is_selected();
                events.with(|event| {
                    let Event::Note(note) = event else { return None };
                    let Body::Collective(call) = note.body else { return None };
                    let slot = Slot::of(&call)?;
                    let history = histories.get_mut(&(slot.channel, slot.member));
                    position += 1;
                    if let Some(want) = wanted.get(&slot) {
                        let (tid, time_ns, stack) = (note.tid, note.time_ns, note.stack.clone());
                        let history = history.iter().flat_map(|history| history.iter().copied()).collect();
                        let counts =
                            want.counts_of.iter().map(|id| (*id, counts.get(id).copied().unwrap_or(0))).collect();
                        found.insert(
                            slot,
                            Sighting { call, process, tid, time_ns, position, stack, is_selected, history, counts },
                        );
                    }
                    if slot.channel.traffic == Traffic::Collectives {
                        counts.insert(call.communicator, slot.sequence);
                    }
                    let history = history?;
                    history.push_back(signature(&call));
                    (history.len() > HISTORY).then(|| history.pop_front())
                });
            }
        }
        Ok(found)
    }
}
