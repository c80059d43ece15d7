//! How much of a process was scanned.

use cudatrace_trace::event::{Buffer, Launch, LossKind, Skipped};
use cudatrace_trace::text::Bytes;

use crate::fmt::counted;
use crate::model::Gaps;

/// Each is a count of launches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub launches: u64,
    /// Those with a result in a buffer of a known type, or with no result at all.
    pub checked: u64,
    pub unscanned: u64,
    /// Those that changed only buffers of no known type.
    pub untyped: u64,
    pub too_large: u64,
    /// Those that changed nothing that was read, and reached memory that cannot be.
    pub foreign: u64,
    largest_skipped: u64,
}

impl Coverage {
    pub fn add(&mut self, launch: &Launch<'_>, mut is_typed: impl FnMut(&Buffer) -> bool) {
        if launch.captured || launch.failed() {
            return;
        }
        let buffers = launch.buffers.unwrap_or_default();
        let skipped = |why| buffers.iter().filter(move |it| it.skipped == Some(why));
        let changed = || buffers.iter().filter(|it| it.is_changed());
        let is_cut = |it: &Buffer| it.skipped.is_none() && it.after.is_none();
        let largest = skipped(Skipped::TooLarge).map(|it| it.bytes).max();
        self.largest_skipped = self.largest_skipped.max(largest.unwrap_or(0));
        self.launches += 1;
        *match () {
            () if launch.buffers.is_none() || buffers.iter().any(is_cut) => &mut self.unscanned,
            () if largest.is_some() => &mut self.too_large,
            () if changed().any(&mut is_typed) => &mut self.checked,
            () if changed().next().is_some() => &mut self.untyped,
            () if skipped(Skipped::Foreign).next().is_some() => &mut self.foreign,
            () => &mut self.checked,
        } += 1;
    }

    pub fn merge(&mut self, other: Self) {
        self.launches += other.launches;
        self.checked += other.checked;
        self.unscanned += other.unscanned;
        self.untyped += other.untyped;
        self.too_large += other.too_large;
        self.foreign += other.foreign;
        self.largest_skipped = self.largest_skipped.max(other.largest_skipped);
    }

    /// What was not read, a clause for each cause.
    pub fn unread(&self, gaps: &Gaps) -> Vec<String> {
        let losses = Vec::from_iter(gaps.losses.iter().filter(|it| it.kind == LossKind::Scan).map(|it| &*it.reason));
        let why = match losses.is_empty() {
            true => "they had not finished, or their arguments are unknown".to_owned(),
            false => losses.join("; "),
        };
        let large = format!(
            "reached a buffer of up to {} that was not scanned; raise --scan-limit",
            Bytes(self.largest_skipped)
        );
        let clauses = [
            (self.unscanned, format!("had no scan: {why}")),
            (self.too_large, large),
            (self.foreign, "may have written to memory that is not scanned: a mapping such as JAX's pool, or the host's, a module's or another GPU's".to_owned()),
        ];
        let clauses = clauses.into_iter().filter(|(count, _)| *count > 0);
        let mut all = Vec::from_iter(clauses.map(|(count, what)| format!("{} {what}", counted(count, "launch"))));
        all.extend(losses.iter().filter(|_| self.unscanned == 0).map(|&it| it.to_owned()));
        all
    }
}
