//! The collectives of a graph, which are stored once and count again at each replay.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Body, Collective, GraphLaunch, GraphPlace, LaunchSet, Note, Operator, Stack};

/// In the order of the graph's kernels. A replay names this list, and gives
/// only the sequence number at which each of its counters stood.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GraphCollectives {
    pub id: u32,
    pub calls: Vec<CapturedCollective>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapturedCollective {
    /// Its `sequence` counts from its counter, and its `launches` from the graph launch's id.
    pub collective: Collective,
    /// The place of its counter among a replay's.
    pub counter: u32,
    #[serde(default, with = "super::stack::by_number", skip_serializing_if = "Option::is_none")]
    pub stack: Option<Arc<Stack>>,
    #[serde(default, with = "super::operator::by_number", skip_serializing_if = "Option::is_none")]
    pub op: Option<Arc<Operator>>,
}

impl CapturedCollective {
    /// Its note in one replay, before which the counters stood at `counters`. The thread and the time are left to fill in.
    pub fn at_replay(&self, launch: &GraphLaunch, counters: &[u64]) -> Note {
        let Collective { sequence, launches, graph, .. } = self.collective;
        let collective = Collective {
            sequence: counters.get(self.counter as usize).and_then(|before| before.checked_add(sequence?)),
            launches: LaunchSet { first: launch.id.saturating_add(launches.first), ..launches },
            stream: launch.stream,
            graph: graph.map(|place| GraphPlace { id: launch.graph, replay: launch.replay, ..place }),
            ..self.collective
        };
        let (next_id, stack, op) = (collective.launches.first, self.stack.clone(), self.op.clone());
        Note { next_id, stack, op, ..Note::bare(Body::Collective(collective)) }
    }
}
