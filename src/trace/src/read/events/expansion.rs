//! Lists the kernels of a graph's replay.

use super::{At, Events, Expansion};
use crate::event::{Body, GraphNode, Loss, LossKind};
use crate::format::record;
use crate::read::decode;
use crate::read::replayed::Replayed;

impl Events {
    pub(super) fn begin_replay(&mut self, at: usize, replay: &record::Replay) -> Body {
        let cursor = &self.cursors[at];
        let launch = decode::graph_launch(cursor.head.id, replay);
        let patched = cursor.patches.get(&replay.entry).map_or(0, |patches| patches.len());
        match self.index.dictionary.graphs.get(&replay.entry) {
            _ if replay.entry == 0 => {}
            Some(nodes) if patched == replay.patched as usize => {
                let nodes = nodes.clone();
                let collectives = Replayed::of(&cursor.head, cursor.payload(), &self.index.dictionary, &mut self.found);
                if self.excerpt.meets(launch.id..=launch.id.saturating_add(nodes.len() as u64)) {
                    self.expansion =
                        Some(Expansion { launch, entry: replay.entry, nodes, visited: 0, id: launch.id, collectives });
                }
            }
            _ => self.found.push(Loss {
                kind: if self.index.dictionary.is_ring { LossKind::Evicted } else { LossKind::Damaged },
                count: Some(launch.kernels.into()),
                reason: format!(
                    "the kernels of graph launch #{} were in a part of the recording that is gone",
                    launch.id
                ),
            }),
        }
        Body::GraphLaunch(launch)
    }

    pub(super) fn next_node(&mut self) {
        let Some(expansion) = &mut self.expansion else {
            return;
        };
        let next_id = expansion.id.saturating_add(1);
        if let Some(note) = expansion.collectives.as_mut().and_then(|it| it.take_before(&expansion.launch, next_id)) {
            return self.stand_at(note);
        }
        expansion.visited += 1;
        let Some((enabled, hidden)) = self.node().map(|node| (node.enabled, node.hidden)) else {
            self.expansion = None;
            return;
        };
        if let Some(expansion) = self.expansion.as_mut().filter(|_| enabled) {
            expansion.id = expansion.id.saturating_add(1);
            self.gpu = self.times.take(expansion.id, &self.index, &mut self.found);
            self.at = if hidden { At::Nothing } else { At::Node };
        }
    }

    pub(super) fn node(&self) -> Option<&GraphNode> {
        let expansion = self.expansion.as_ref()?;
        let index = expansion.visited.checked_sub(1)?;
        let stored = expansion.nodes.get(index as usize)?;
        let patches = self.cursors[self.current?].patches.get(&expansion.entry);
        Some(patches.and_then(|patches| patches.get(&index)).unwrap_or(stored))
    }
}
