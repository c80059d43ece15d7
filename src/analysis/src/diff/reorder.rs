//! Finds the launches that both sequences have, but in different places.
//!
//! An alignment keeps order, so it leaves such a launch alone on each side, or takes it for the
//! replacement of whatever stands there.

use std::hash::Hash;

use foldhash::{HashMap, HashSet};

use super::catalog::{Catalog, NameId};
use super::stretch::{LaunchRef, Stretch};

/// Within this many launches, one that went and one that came are taken for the same.
const NEAR: usize = 64;

/// A place in an alignment that holds a launch on one side only, or two of different kernels.
#[derive(Clone, Copy, Debug)]
pub struct Mismatch {
    /// Indices into the launches that are held of the first sequence and the second.
    pub sides: [Option<usize>; 2],
    /// How far into the first sequence the alignment had come.
    pub place: usize,
}

/// Mismatches that wait to be searched, with copies of their launches.
#[derive(Debug, Default)]
pub struct Mismatches {
    pub stretches: [Stretch; 2],
    pub places: Vec<Mismatch>,
}

impl Mismatches {
    pub fn push(&mut self, launches: [Option<LaunchRef<'_>>; 2], place: usize) {
        let sides = [0, 1].map(|side| launches[side].map(|launch| self.stretches[side].push_copy(launch)));
        self.places.push(Mismatch { sides, place });
    }
}

/// Takes the reordered launches out of `mismatches`, and returns their indices on both sides.
pub fn take_reordered(catalog: &Catalog, stretches: &[Stretch; 2], mismatches: &mut [Mismatch]) -> Vec<[usize; 2]> {
    let names = |side: usize| {
        let entries = mismatches.iter().filter_map(|it| it.sides[side]).map(|at| stretches[side].entries[at]);
        HashSet::from_iter(entries.map(|entry| catalog.config(entry.config).name))
    };
    let on_both = &names(0) & &names(1);
    let mut search = Search { on_both, catalog, stretches, mismatches, found: Vec::new() };
    search.by_key(|launch| (launch.entry().config, launch.scalars()), true);
    // A seed or a counter changes with the order.
    search.by_key(|launch| launch.entry().config, false);
    search.found.sort_unstable();
    search.found
}

struct Search<'a, 'm> {
    catalog: &'a Catalog,
    stretches: &'a [Stretch; 2],
    mismatches: &'m mut [Mismatch],
    /// The kernels that have a mismatch on each side.
    on_both: HashSet<NameId>,
    found: Vec<[usize; 2]>,
}

impl<'a> Search<'a, '_> {
    /// Pairs launches with equal keys that are near each other. With `is_exact` the key is the whole
    /// launch, and if both sides have equally many of it, distance matters only where pairing them
    /// would undo a replacement and leave their kernel changed all the same.
    fn by_key<K: Eq + Hash>(&mut self, key: impl Fn(LaunchRef<'a>) -> K, is_exact: bool) {
        let mut alike = HashMap::<K, [Vec<usize>; 2]>::default();
        for side in 0..2 {
            for (number, mismatch) in self.mismatches.iter().enumerate() {
                let Some(at) = mismatch.sides[side].filter(|&at| self.on_both.contains(&self.name(side, at))) else {
                    continue;
                };
                alike.entry(key(self.stretches[side].launch(at))).or_default()[side].push(number);
            }
        }
        let name = |side: usize, number: usize| self.mismatches[number].sides[side].map(|at| self.name(side, at));
        let uneven = alike.values().filter(|[went, came]| went.len() != came.len());
        let changed: HashSet<_> =
            uneven.map(|[went, came]| went.first().map_or_else(|| name(1, came[0]), |&a| name(0, a))).collect();
        // Every pair is chosen before any is taken, so that the order of the map decides nothing.
        let mut pairs = Vec::new();
        for [went, came] in alike.into_values() {
            if is_exact && went.len() == came.len() {
                let is_unchanged = !changed.contains(&name(0, went[0]));
                let is_fit = |&(a, b): &(usize, usize)| {
                    let (a, b) = (self.mismatches[a], self.mismatches[b]);
                    is_unchanged || a.place.abs_diff(b.place) <= NEAR || a.sides[1].is_none() && b.sides[0].is_none()
                };
                pairs.extend(went.into_iter().zip(came).filter(is_fit));
            } else {
                pairs.extend(self.near_pairs(&went, &came));
            }
        }
        for (went, came) in pairs {
            let indices = self.mismatches[went].sides[0].take().zip(self.mismatches[came].sides[1].take());
            self.found.extend(indices.map(<[usize; 2]>::from));
        }
    }

    fn near_pairs(&self, went: &[usize], came: &[usize]) -> Vec<(usize, usize)> {
        let is_free = |number: &&usize| !self.is_new_precision(&self.mismatches[**number]);
        let [mut went, mut came] = [went, came].map(|numbers| numbers.iter().filter(is_free).copied().peekable());
        let mut pairs = Vec::new();
        while let (Some(&a), Some(&b)) = (went.peek(), came.peek()) {
            let (from, to) = (self.mismatches[a].place, self.mismatches[b].place);
            let is_near = from.abs_diff(to) <= NEAR;
            if is_near {
                pairs.push((a, b));
            }
            went.next_if(|_| is_near || from < to);
            came.next_if(|_| is_near || to < from);
        }
        pairs
    }

    /// A kernel that gave way to one of its own family was replaced, even if it also runs nearby.
    fn is_new_precision(&self, mismatch: &Mismatch) -> bool {
        let [Some(a), Some(b)] = mismatch.sides else { return false };
        self.catalog.name(self.name(0, a)).family == self.catalog.name(self.name(1, b)).family
    }

    fn name(&self, side: usize, at: usize) -> NameId {
        self.catalog.config(self.stretches[side].entries[at].config).name
    }
}
