//! Vector clocks: sets of work, given as how far they reach on each stream or group of streams.

use super::op::{Ending, Point};

/// A clock that would be longer forgets its oldest entry, and so only proves less.
const MOST_SCOPES: usize = 128;
/// The same, for the calls that may be in progress on one stream at once.
const MOST_IN_PROGRESS: usize = 64;

/// Some streams. A group has one entry, so that no call costs a visit to each of its streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Scope {
    Stream(u32),
    /// The legacy stream of this context.
    Legacy(u32),
    /// The blocking streams of this context.
    Blocking(u32),
    Context(u32),
    /// The streams of this device whose context is unknown.
    Device(Option<u32>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    /// Sorted by scope.
    entries: Vec<(Scope, Point)>,
}

impl Clock {
    pub fn of(scope: Scope, point: Point) -> Self {
        Self { entries: vec![(scope, point)] }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn entries(&self) -> &[(Scope, Point)] {
        &self.entries
    }

    pub fn get(&self, scope: Scope) -> Option<&Point> {
        let at = self.entries.binary_search_by_key(&scope, |entry| entry.0).ok()?;
        Some(&self.entries[at].1)
    }

    pub fn add(&mut self, scope: Scope, point: Point) {
        match self.entries.binary_search_by_key(&scope, |entry| entry.0) {
            Ok(at) => self.entries[at].1 = self.entries[at].1.max(point),
            Err(at) => self.entries.insert(at, (scope, point)),
        }
        if self.entries.len() > MOST_SCOPES
            && let Some(oldest) = (0..self.entries.len()).min_by_key(|&at| self.entries[at].1)
        {
            self.entries.remove(oldest);
        }
    }

    pub fn join(&mut self, other: &Self) {
        for &(scope, point) in &other.entries {
            self.add(scope, point);
        }
    }
}

/// The work that some streams have been made to wait for.
///
/// Two threads can be in calls on one stream at once, and the trace does not say which the driver
/// took first. So what a call adds counts only for calls that began after it had returned.
#[derive(Debug, Default)]
pub(super) struct Dependencies {
    settled: Clock,
    in_progress: Vec<(Ending, Clock)>,
}

impl Dependencies {
    pub fn add(&mut self, at: Point, call: Ending, clock: &Clock) {
        self.settle(at);
        if self.in_progress.len() < MOST_IN_PROGRESS {
            self.in_progress.push((call, clock.clone()));
        }
    }

    /// What a call that is made now comes after.
    pub fn settle(&mut self, now: Point) -> &Clock {
        for (_, clock) in self.in_progress.extract_if(.., |(call, _)| now.follows(*call)) {
            self.settled.join(&clock);
        }
        &self.settled
    }

    /// The same in parts, for the latest call, which sees what it added itself.
    pub fn seen_from(&self, now: Point) -> impl Iterator<Item = &Clock> {
        let seen = self.in_progress.iter().filter(move |(call, _)| now.follows(*call));
        seen.map(|(_, clock)| clock).chain([&self.settled])
    }
}
