//! Guesses which rank is stuck in a kernel of its own, where every rank has queued the same collectives and no
//! marks say how far each GPU has come.

use std::hash::BuildHasher;
use std::sync::Arc;

use cudatrace_trace::event::{Event, Kernel, Process};
use cudatrace_trace::names::stable_symbol;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use super::suspicion::is_collective;
use crate::findings::{Finding, Kind, OwnedLaunch};
use crate::model::{ProcessModel, StreamOp};
use crate::stacks::Symbolizer;

/// Of one process's unfinished first launches.
const MOST_KEPT: usize = 8;

/// One process's first launch of each kernel, by the kernel's index.
#[derive(Default)]
pub struct FirstLaunches(Vec<Option<Box<(OwnedLaunch, StreamOp)>>>);

#[derive(Default)]
pub struct Newcomers {
    /// By a hash of its name, how many processes launched each kernel.
    users: HashMap<u64, usize>,
    processes: usize,
    /// For each process that has any, the first launches that are not known to have finished.
    unfinished: Vec<(Arc<Process>, Vec<OwnedLaunch>)>,
}

impl FirstLaunches {
    #[inline]
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>) {
        let Event::Launch(launch) = event else { return };
        let index = launch.kernel().index;
        if self.0.get(index).is_none_or(Option::is_none)
            && let Some(accepted) = model.last_accepted.filter(|it| (it.id..=it.last_id).contains(&launch.id))
        {
            self.0.resize(self.0.len().max(index + 1), None);
            self.0[index] = Some(Box::new((OwnedLaunch::of(launch), accepted.op)));
        }
    }
}

fn name_of(kernel: &Kernel) -> u64 {
    FixedState::default().hash_one(kernel.facts.symbol.as_deref().map(stable_symbol))
}

impl Newcomers {
    pub fn add(&mut self, process: &Arc<Process>, model: &ProcessModel, firsts: FirstLaunches) {
        let mut firsts = Vec::from_iter(firsts.0.into_iter().flatten());
        self.processes += usize::from(!firsts.is_empty());
        for name in HashSet::from_iter(firsts.iter().map(|first| name_of(&first.0.shape.kernel))) {
            *self.users.entry(name).or_default() += 1;
        }
        firsts.retain(|first| {
            model.marks.is_none() && !model.order.has_finished(&first.1) && !is_collective(&first.0.shape.kernel)
        });
        firsts.sort_by_key(|first| std::cmp::Reverse(first.0.id));
        if !firsts.is_empty() {
            self.unfinished.push((process.clone(), firsts.into_iter().take(MOST_KEPT).map(|first| first.0).collect()));
        }
    }

    /// The one process with an unfinished kernel that it never ran before and no other launched, if there is just one.
    pub fn suspect(&self, symbolizer: &mut Symbolizer) -> Option<Finding> {
        let is_its_own = |launch: &&OwnedLaunch| self.users[&name_of(&launch.shape.kernel)] == 1;
        let found = self
            .unfinished
            .iter()
            .filter_map(|(process, launches)| Some((process, launches.iter().rfind(is_its_own)?)));
        let [(process, launch)] = Vec::from_iter(found)[..] else { return None };
        let suspect = launch.describe(Vec::new(), symbolizer);
        let reason = format!(
            "the GPU is likeliest stuck in {}: no other rank launched that kernel, and it is not known to have ever finished",
            launch.title(Some(&suspect))
        );
        let summary = "its collectives agree with the other ranks'".to_owned();
        let notes = vec!["to see how far each GPU has come, record again with --marks".to_owned()];
        let finding = Finding::new(Kind::Unfinished, process, launch.time_ns, summary);
        (self.processes > 1).then(|| Finding {
            reason,
            notes,
            count: 1,
            launches: vec![launch.id],
            suspects: vec![suspect],
            ..finding
        })
    }
}
