//! How findings name calls, and the sides that made them.

use cudatrace_trace::event::Collective;
use cudatrace_trace::text::Elapsed;

use super::channel::{Channel, Traffic};
use super::job::{Job, ranks_in_words};
use super::sightings::Sighting;
use crate::findings::{Finding, Kind, Side};
use crate::stacks::Symbolizer;

pub struct Wording<'a> {
    pub job: &'a Job,
    pub symbolizer: &'a mut Symbolizer,
}

/// A finding, with what a verb needs to place it among its own. Processes are places among the trace's sources.
pub struct Problem {
    pub finding: Finding,
    /// The processes that others wait for. What is wrong with them, if anything, is the cause.
    pub awaited: Vec<usize>,
    /// Such as `rank 0 waits for it in all_reduce #5`.
    pub consequence: String,
    /// They have unfinished collectives of their own, so they may be waiting too.
    pub is_weak: bool,
    /// Some that waited went on to abort or destroy the communicator, as after a time-out.
    pub is_given_up: bool,
    pub is_selected: bool,
}

impl Wording<'_> {
    /// `ranks` are the communicator's own, and `seen` is the call of the first.
    pub fn side(&mut self, ranks: impl IntoIterator<Item = u32>, seen: &Sighting) -> Side {
        let Collective {
            communicator, sequence, operation, count, dtype, reduction, root, peer, launches, graph, ..
        } = seen.call;
        Side {
            ranks: self.job.labels(communicator, ranks),
            call_site: seen.stack.as_ref().and_then(|stack| self.symbolizer.call_site(stack)),
            time_ns: seen.time_ns,
            communicator,
            sequence,
            operation,
            count,
            dtype,
            reduction,
            root,
            peer,
            launches,
            graph,
        }
    }

    /// `collective #5`, or `message #5 from rank 0 to rank 1`; with the operation, if that is one for all.
    pub fn call(&self, channel: Channel, sequence: u64, seen: Option<&Sighting>) -> String {
        match (channel.traffic, seen) {
            (Traffic::Pair { from, to }, _) => {
                let [from, to] = [from, to].map(|rank| self.job.label(channel.communicator, rank));
                format!("message #{sequence} from rank {from} to rank {to}")
            }
            (_, Some(seen)) => format!("{} #{sequence}", seen.call.operation),
            (_, None) => format!("collective #{sequence}"),
        }
    }

    /// A finding in the process that made this call.
    pub fn finding_at(&self, seen: &Sighting, summary: String) -> Finding {
        let process = &self.job.accounts[seen.process].process;
        let finding = Finding::new(Kind::CollectiveMismatch, process, seen.time_ns, summary);
        Finding { launches: seen.call.launches.iter().collect(), count: 1, ..finding }
    }
}

impl Problem {
    pub fn of(mut finding: Finding, is_selected: bool) -> Self {
        if !finding.owner.0.modes.stacks {
            finding.notes.push("to get each side's line, record again with --stacks".to_owned());
        }
        Self {
            finding,
            awaited: Vec::new(),
            consequence: String::new(),
            is_weak: false,
            is_given_up: false,
            is_selected,
        }
    }
}

/// `rank 1: all_reduce of 1024 float32, sum; launch #18 at +2.9s, from train.py:17 in step`
pub fn side_in_words(side: &Side) -> String {
    format!("{}: {}", ranks_in_words(&side.ranks), call_in_words(side))
}

pub fn call_in_words(side: &Side) -> String {
    let Side { operation, count, dtype, reduction, root, .. } = *side;
    let mut text = format!("{}; ", Collective { operation, count, dtype, reduction, root, ..Collective::default() });
    if let Some(id) = side.launches.iter().next() {
        text += &format!("launch #{id} ");
    }
    text += &format!("at {}", Elapsed(side.time_ns));
    if let Some(place) = side.graph {
        text += &format!(", in replay {} of graph {}", place.replay, place.id);
    }
    if let Some(site) = &side.call_site {
        text += &format!(", {}from {site}", if side.graph.is_some() { "captured " } else { "" });
    }
    text
}

/// ` at train.py:17 in step`, if it is known.
pub fn at_site(side: &Side) -> String {
    side.call_site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default()
}

/// The verb's form that fits so many ranks.
pub fn agreeing<'a>(ranks: &[u32], one: &'a str, several: &'a str) -> &'a str {
    if ranks.len() == 1 { one } else { several }
}
