//! The lines behind a launch other than its own: a graph's replay, the free of its memory, and Python's last line.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use cudatrace_trace::event::{Body, ContextEnd, Event, Launch, LaunchId, Note, Stack};
use foldhash::HashMap;

use super::suspect::OwnedLaunch;
use crate::model::{Allocation, Cause, Target, Tensor};
use crate::stacks::Symbolizer;

/// Of captures, and of frees. Past it the oldest are forgotten.
const MOST_KEPT: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct Sites {
    /// For traces whose graphs do not say where their kernels were captured: by a hash of the launch, the
    /// stack of its capture, or `None` if several lines captured the same.
    captures: HashMap<u64, Option<Arc<Stack>>>,
    /// Of the last graph launch, where its note has one.
    replay: Option<Arc<Stack>>,
    last_launch: Option<Arc<Stack>>,
    /// Of the last call that had Python frames.
    last_python: Option<Arc<Stack>>,
    frees: BTreeMap<u64, FreeSite>,
    /// By context.
    context_ends: BTreeMap<u32, FreeSite>,
}

#[derive(Clone, Debug)]
pub struct FreeSite {
    after_id: LaunchId,
    stack: Option<Arc<Stack>>,
    /// Of the launch `after_id`. A caching allocator frees later than the program does, so this is often nearer.
    before: Option<Arc<Stack>>,
}

impl Sites {
    pub fn add(&mut self, event: Event<'_>) {
        match event {
            Event::Note(Note { body: Body::Alloc(alloc), .. }) if alloc.is_tensor() => return,
            Event::Note(Note { body: Body::Free(free), .. }) if free.tensor => return,
            _ => {}
        }
        let is_replayed = matches!(event, Event::Launch(Launch { graph: Some(_), .. }));
        if let Some(stack) = event.stack().filter(|stack| !stack.python.is_empty() && !is_replayed) {
            self.last_python = Some(stack.clone());
        }
        match event {
            Event::Launch(launch) => self.add_launch(launch),
            Event::Note(note) => match &note.body {
                Body::GraphLaunch(_) => self.replay.clone_from(&note.stack),
                Body::Free(free) if note.stack.is_some() || self.last_launch.is_some() => {
                    if self.frees.len() >= MOST_KEPT {
                        let mut ids: Vec<_> = self.frees.values().map(|site| site.after_id).collect();
                        let middle = *ids.select_nth_unstable(MOST_KEPT / 2).1;
                        self.frees.retain(|_, site| site.after_id > middle);
                    }
                    let (after_id, stack) = (note.next_id.saturating_sub(1), note.stack.clone());
                    self.frees.insert(free.address, FreeSite { after_id, stack, before: self.last_launch.clone() });
                }
                Body::ContextEnd(ContextEnd { context: Some(context), .. }) if note.stack.is_some() => {
                    if self.context_ends.len() >= MOST_KEPT {
                        self.context_ends.pop_first();
                    }
                    let (after_id, stack) = (note.next_id.saturating_sub(1), note.stack.clone());
                    self.context_ends.insert(*context, FreeSite { after_id, stack, before: None });
                }
                _ => {}
            },
        }
    }

    fn add_launch(&mut self, launch: &Launch<'_>) {
        self.last_launch = launch.graph.and(self.replay.as_ref()).or(launch.stack).cloned();
        if let Some(stack) = launch.stack.filter(|_| launch.captured) {
            if self.captures.len() >= MOST_KEPT {
                self.captures.clear();
            }
            let key = self.key(launch);
            let known = self.captures.entry(key).or_insert_with(|| Some(stack.clone()));
            known.take_if(|known| known.id != stack.id);
        }
    }

    fn key(&self, launch: &Launch<'_>) -> u64 {
        let shape = launch.shape;
        self.captures.hasher().hash_one((&shape.kernel.facts.symbol, shape.grid, shape.block, launch.args))
    }

    /// The current launch, with the line of its capture if it is a graph's.
    pub fn hold(&self, launch: &Launch<'_>) -> OwnedLaunch {
        let mut held = OwnedLaunch::of(launch);
        if let (Some(own), Some(_)) = (launch.stack, launch.graph) {
            let replay = self.replay.as_ref().unwrap_or(own);
            let matched = || self.captures.get(&self.key(launch))?.as_ref();
            if let Some(capture) = if replay.id == own.id { matched() } else { Some(own) } {
                (held.stack, held.replay_stack) = (Some(capture.clone()), Some(replay.clone()));
            }
        }
        held
    }

    /// For the current launch, if it has no Python frames of its own: the last call that had.
    pub fn python_before(&self, launch: &Launch<'_>) -> Option<Arc<Stack>> {
        launch.stack.filter(|stack| stack.python.is_empty() && launch.graph.is_none()).and(self.last_python.clone())
    }

    /// Where the memory at `address` was freed, if it was.
    pub fn free_of(&self, address: u64, target: &Target) -> Option<FreeSite> {
        let Target::Freed(allocation, release, _) = target else { return None };
        if release.cause == Cause::ContextEnd {
            return self.context_ends.get(&allocation.facts.context?).cloned();
        }
        // One unmap can end several mappings, so the free need not begin where the allocation does.
        let (_, site) = self.frees.range(..=address).next_back()?;
        (site.after_id == release.after_id).then(|| site.clone())
    }
}

pub fn allocated_in_words(allocation: &Allocation, symbolizer: &mut Symbolizer) -> Option<String> {
    Some(format!("allocated from {}", symbolizer.call_site(allocation.stack.as_ref()?)?))
}

/// The lines that made a tensor and let go of it, as far as they are known.
pub fn tensor_in_words(tensor: &Tensor, symbolizer: &mut Symbolizer) -> Option<String> {
    let stacks = [("made", tensor.block.stack.as_ref()), ("freed", tensor.end().and_then(|end| end.stack.as_ref()))];
    let lines = stacks.map(|(verb, stack)| Some(format!("{verb} at {}", symbolizer.call_site(stack?)?)));
    let lines = Vec::from_iter(lines.into_iter().flatten());
    (!lines.is_empty()).then(|| format!("that tensor was {}", lines.join(", and ")))
}

impl FreeSite {
    pub fn in_words(&self, symbolizer: &mut Symbolizer) -> Option<String> {
        let [own, before] = [&self.stack, &self.before].map(|stack| symbolizer.call_site(stack.as_ref()?));
        let id = self.after_id;
        Some(match (own, before) {
            (Some(own), Some(before)) if own != before => format!("freed from {own}, after launch #{id} from {before}"),
            (Some(own), _) => format!("freed from {own}"),
            (None, before) => format!("launch #{id}, the last before that free, was from {}", before?),
        })
    }
}
