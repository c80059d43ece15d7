//! What a trace lacks. Each verb words it in its own way, and none works it out for itself.

use std::collections::BTreeSet;

use cudatrace_trace::event::{LaunchId, Loss, LossKind, Note};
use cudatrace_trace::read::{Source, Trace};

use crate::fmt::{clipped, rank_list};

const LONGEST_RANK_LIST: usize = 80;

/// What one process's trace lacks. Before the pass has ended only `evicted` is known.
#[derive(Clone, Debug, Default)]
pub struct Gaps {
    /// It is damaged, or says that launches or calls could not be written.
    pub lost: bool,
    /// It lacks launches without saying so, as a log does that was cut down by hand or by `show`.
    pub skips_ids: bool,
    /// `--keep` dropped the launches up to this id, and the calls among them.
    pub evicted: Option<LaunchId>,
    /// Kernels that the host cannot see.
    pub unseen: bool,
    /// The `--kernel` filter that it was recorded with.
    pub filter: Option<String>,
    /// What the trace itself says that it lacks.
    pub losses: Vec<Loss>,
    last_seen_id: LaunchId,
    last_missing_id: LaunchId,
}

impl Gaps {
    /// Takes an event that has this id.
    #[inline]
    pub(super) fn add_id(&mut self, id: LaunchId) {
        self.add_next_id(id);
        self.last_seen_id = self.last_seen_id.max(id);
    }

    /// Takes an event that came after every smaller id.
    #[inline]
    pub(super) fn add_next_id(&mut self, next_id: LaunchId) {
        let before = next_id.saturating_sub(1);
        if before > self.last_seen_id {
            self.last_missing_id = self.last_missing_id.max(before);
        }
    }

    pub(super) fn add_loss(&mut self, note: &Note, loss: &Loss) {
        // Only ahead of every launch is the count also the last id. Later it is of one graph's kernels.
        if loss.kind == LossKind::Evicted && note.next_id <= 1 {
            self.evicted = self.evicted.max(loss.count);
        }
    }

    /// Damage is found by reading, so the losses are taken at the end.
    pub(super) fn finish(&mut self, source: &Source, is_alive: bool) {
        self.filter.clone_from(&source.process.modes.kernel);
        self.losses = source.losses();
        for loss in &self.losses {
            match loss.kind {
                LossKind::Unrecorded | LossKind::Damaged => self.lost = true,
                LossKind::Evicted => self.evicted = self.evicted.or(Some(0)),
                LossKind::Unseen => self.unseen = true,
                LossKind::GpuTimes | LossKind::Ops | LossKind::Scan => {}
            }
        }
        // A live process has threads that have taken an id and not yet written it down.
        let may_skip_ids = self.lost || self.filter.is_some() || self.unseen || is_alive;
        self.skips_ids = !may_skip_ids && self.last_missing_id > self.evicted.unwrap_or(0);
    }

    /// Whether any launch or call, from anywhere in the run, could be missing.
    pub fn may_lack_anything(&self) -> bool {
        self.lost || self.skips_ids
    }
}

/// What a whole trace lacks: files, and whatever the processes that were read do.
#[derive(Clone, Debug)]
pub struct TraceGaps {
    pub unreadable_files: usize,
    /// The ranks of the job that left no trace.
    pub missing_ranks: Vec<u32>,
    processes: Vec<Gaps>,
}

impl TraceGaps {
    pub fn new(trace: &Trace) -> Self {
        let missing_ranks = trace.missing_ranks.clone();
        Self { unreadable_files: trace.unreadable.len(), missing_ranks, processes: Vec::new() }
    }

    /// Every verb says this alike.
    pub fn missing_ranks_text(&self) -> Option<String> {
        let ranks = Some(&self.missing_ranks).filter(|ranks| !ranks.is_empty())?;
        let (it, its) = if ranks.len() == 1 { ("it", "its") } else { ("they", "their") };
        Some(format!(
            "there is no recording of {}: {it} never used CUDA, or {its} files are not here",
            clipped(&rank_list(ranks), LONGEST_RANK_LIST)
        ))
    }

    pub fn add(&mut self, process: &Gaps) {
        self.processes.push(process.clone());
    }

    pub fn any(&self, lacks: impl Fn(&Gaps) -> bool) -> bool {
        self.processes.iter().any(lacks)
    }

    /// Whether launches were lost from unknown places.
    pub fn has_holes(&self) -> bool {
        self.unreadable_files > 0 || self.any(|gaps| gaps.lost)
    }

    pub fn has_evicted(&self) -> bool {
        self.any(|gaps| gaps.evicted.is_some())
    }

    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        self.processes.iter().flat_map(|gaps| &gaps.losses)
    }

    /// The `--kernel` filters that it was recorded with; `None` stands for a process that had none.
    pub fn filters(&self) -> BTreeSet<Option<&str>> {
        self.processes.iter().map(|gaps| gaps.filter.as_deref()).collect()
    }
}
