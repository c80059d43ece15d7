//! Finds, among the launches that have no partner, those that one sequence lost and another gained.

use std::collections::VecDeque;

use cudatrace_trace::read::Error;
use foldhash::HashMap;

use super::sequence::Sequence;
use super::spool::Spool;
use super::stretch::{LaunchRef, Stretch};

/// One side's launches without a partner.
#[derive(Default)]
pub struct Unpaired {
    launches: Sequence,
    /// The number of each pair of sequences that has any, and where its launches start.
    pairs: Vec<(usize, usize)>,
    /// Those that are being searched, each with its pair's number, and how many have been taken for that.
    held: Stretch,
    held_pairs: Vec<usize>,
    taken: usize,
}

impl Unpaired {
    pub fn push(&mut self, launch: LaunchRef<'_>, pair: usize, spool: &mut Spool) -> Result<(), Error> {
        if self.pairs.last().is_none_or(|last| last.0 != pair) {
            self.pairs.push((pair, self.launches.len()));
        }
        self.launches.push_copy(launch, spool)
    }

    fn has_more(&self) -> bool {
        self.taken < self.launches.len()
    }

    fn take_more(&mut self, spool: &mut Spool) -> Result<(), Error> {
        let room = self.launches.fitting(spool.room).saturating_sub(self.held.len());
        let places = self.taken..self.launches.len().min(self.taken + room);
        for (at, launch) in places.clone().zip(self.launches.load(places.clone(), spool)?.launches()) {
            self.held.push_copy(launch);
            self.held_pairs.push(self.pairs[self.pairs.partition_point(|&(_, start)| start <= at) - 1].0);
        }
        self.taken = places.end;
        Ok(())
    }

    /// The place before which launches that have not moved are given up, to make room for more.
    fn horizon(&self, has_moved: &[bool], spool: &Spool) -> usize {
        let mut unmoved = (0..has_moved.len()).rev().filter(|&at| !has_moved[at]);
        let oldest = unmoved.nth(self.launches.fitting(spool.room) / 2).filter(|_| self.has_more());
        oldest.map_or(0, |at| at + 1)
    }

    fn keep(&mut self, from: usize, has_moved: &[bool]) {
        let (held, pairs) = (std::mem::take(&mut self.held), std::mem::take(&mut self.held_pairs));
        for at in (from..held.len()).filter(|&at| !has_moved[at]) {
            self.held.push_copy(held.launch(at));
            self.held_pairs.push(pairs[at]);
        }
    }
}

/// Hands over each launch: on both sides if it has moved. Returns false if some were too far apart to be held
/// against each other.
pub fn find_moves(
    [mut removed, mut added]: [Unpaired; 2],
    spool: &mut Spool,
    mut visit: impl FnMut([Option<LaunchRef<'_>>; 2]),
) -> Result<bool, Error> {
    let is_across = |a: &(usize, usize)| added.pairs.iter().any(|b| a.0 != b.0);
    let (may_have_moved, mut is_whole) = (removed.pairs.iter().any(is_across), true);
    loop {
        removed.take_more(spool)?;
        added.take_more(spool)?;
        let origins = if may_have_moved { origins(&removed, &added) } else { vec![None; added.held.len()] };
        let mut has_moved = [vec![false; removed.held.len()], origins.iter().map(Option::is_some).collect()];
        origins.iter().flatten().for_each(|&at| has_moved[0][at] = true);

        let is_last = !removed.has_more() && !added.has_more();
        let horizons = [(&removed, &has_moved[0]), (&added, &has_moved[1])]
            .map(|(side, has_moved)| if is_last { has_moved.len() } else { side.horizon(has_moved, spool) });
        for (at, origin) in origins.into_iter().enumerate().filter(|(at, it)| it.is_some() || *at < horizons[1]) {
            visit([origin.map(|at| removed.held.launch(at)), Some(added.held.launch(at))]);
        }
        (0..horizons[0]).filter(|&at| !has_moved[0][at]).for_each(|at| visit([Some(removed.held.launch(at)), None]));
        if is_last {
            return Ok(is_whole || !may_have_moved);
        }
        is_whole &= !(horizons[0] > 0 && added.has_more() || horizons[1] > 0 && removed.has_more());
        removed.keep(horizons[0], &has_moved[0]);
        added.keep(horizons[1], &has_moved[1]);
    }
}

/// For each added launch that is held, the removed one that it is.
fn origins(removed: &Unpaired, added: &Unpaired) -> Vec<Option<usize>> {
    let mut lost = HashMap::<_, VecDeque<usize>>::default();
    for (at, a) in removed.held.launches().enumerate() {
        lost.entry((a.entry().config, a.scalars())).or_default().push_back(at);
    }
    let launches = added.held.launches().zip(&added.held_pairs);
    Vec::from_iter(launches.map(|(b, &pair)| {
        let candidates = lost.get_mut(&(b.entry().config, b.scalars()))?;
        candidates.front().filter(|&&at| removed.held_pairs[at] != pair)?;
        candidates.pop_front()
    }))
}
