//! Pairs the launches of two sequences.
//!
//! Aligning by name cannot tell which of several launches of one kernel went missing, and after a change
//! of precision is misled by the few kernels that kept their name. Aligning by everything is misled when
//! most launches changed. So it is done by name, by everything and by family, and each stretch is taken
//! from the alignment that explains it best.

use std::ops::Range;

use foldhash::HashMap;

use super::catalog::{Catalog, NameId};
use super::kernel_names;
use super::myers::{End, Search};
use super::stretch::Entry;

/// For each launch of the first sequence, the index of its partner in the second, or `ALONE`.
pub type Partners = Vec<u32>;
pub const ALONE: u32 = u32::MAX;

pub struct Alignment {
    pub partners: Partners,
    /// False for long sequences that turn out to be unrelated, whose partners are then only rough.
    pub is_related: bool,
}

/// What a pair is worth to an alignment.
mod worth {
    pub const EQUAL: u64 = 16;
    pub const SAME_KERNEL: u64 = 12;
    pub const SAME_FAMILY: u64 = 8;
    pub const LIKE_NAME: u64 = 6;
    pub const SAME_PLACE: u64 = 1;
}

/// Launches are unrelated if less than this share of the shorter side pairs up in order.
pub const LEAST_IN_ORDER: f64 = 0.3;
/// From this length, finishing the alignment of unrelated sequences would be a noticeable wait.
const LONG: usize = 50_000;
/// Names are alike from this share of words in common, in percent.
const LIKE: u32 = 50;
/// The most candidate pairs in a gap that is searched for like names.
const MOST_CANDIDATES: usize = 1 << 12;
/// Work to spend on crossing long blocks, besides a share for each launch.
const SEARCH_ALLOWANCE: usize = 16 << 20;

/// The work that is left for each of the three alignments of a pair of sequences, over all its windows.
#[derive(Default)]
pub struct Allowance([usize; 3]);

impl Allowance {
    pub fn for_launches(launches: usize) -> Self {
        Self([SEARCH_ALLOWANCE + 16 * launches, SEARCH_ALLOWANCE, SEARCH_ALLOWANCE])
    }
}

pub struct Aligner<'a> {
    catalog: &'a Catalog,
    likeness: HashMap<(NameId, NameId), u32>,
}

/// One sequence's keys, from the finest to the coarsest.
struct Keys {
    whole: Vec<u32>,
    names: Vec<NameId>,
    families: Vec<u32>,
}

type Level = fn(&Keys) -> &[u32];

impl Keys {
    fn of(entries: &[Entry], catalog: &Catalog) -> Self {
        let names: Vec<NameId> = entries.iter().map(|entry| catalog.config(entry.config).name).collect();
        Self {
            whole: entries.iter().map(|entry| entry.key).collect(),
            families: names.iter().map(|&name| catalog.name(name).family).collect(),
            names,
        }
    }

    fn whole(&self) -> &[u32] {
        &self.whole
    }

    fn names(&self) -> &[u32] {
        &self.names
    }

    fn families(&self) -> &[u32] {
        &self.families
    }
}

impl<'a> Aligner<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, likeness: HashMap::default() }
    }

    pub fn align(&mut self, a: &[Entry], b: &[Entry], end: End, allowance: &mut Allowance) -> Alignment {
        if (end == End::Open || a.len() == b.len()) && a.iter().zip(b).all(|(a, b)| a.key == b.key) {
            let partners = (0..a.len()).map(|at| if at < b.len() { at as u32 } else { ALONE }).collect();
            return Alignment { partners, is_related: true };
        }
        let (a, b) = (Keys::of(a, self.catalog), Keys::of(b, self.catalog));
        let [for_names, for_finer, for_families] = &mut allowance.0;
        let mut partners = by_levels(&a, &b, &[Keys::names, Keys::families], end, for_names);

        let pairs = || partners.iter().enumerate().filter(|&(_, &y)| y != ALONE).map(|(x, &y)| (x, y as usize));
        let shorter = a.names.len().min(b.names.len());
        if shorter >= LONG && (pairs().count() as f64) < LEAST_IN_ORDER * shorter as f64 && !is_one_to_one(&a, &b) {
            return Alignment { partners, is_related: false };
        }
        let has_changed = pairs().any(|(x, y)| a.names[x] == b.names[y] && a.whole[x] != b.whole[y]);
        let has_renamed = pairs().any(|(x, y)| a.names[x] != b.names[y]);
        self.pair_like_names(&mut partners, &a, &b);
        let finer: &[Level] = &[Keys::whole, Keys::names, Keys::families];
        for (may_help, levels, allowance) in
            [(has_changed, finer, for_finer), (has_renamed, &[Keys::families], for_families)]
        {
            if may_help {
                let mut other = by_levels(&a, &b, levels, end, allowance);
                self.pair_like_names(&mut other, &a, &b);
                self.take_better(&mut partners, &other, &a, &b);
            }
        }
        self.straighten(&mut partners, &a, &b);
        Alignment { partners, is_related: true }
    }

    fn pair_like_names(&mut self, partners: &mut [u32], a: &Keys, b: &Keys) {
        for (xs, ys) in gaps(partners, b.names.len()) {
            for (x, y) in self.like_names(&a.names[xs.clone()], &b.names[ys.clone()]) {
                partners[xs.start + x] = (ys.start + y) as u32;
            }
        }
    }

    /// Between any two pairs that both alignments have, keeps the one that is worth more.
    fn take_better(&mut self, partners: &mut [u32], other: &[u32], a: &Keys, b: &Keys) {
        let (mut start, mut own_worth, mut other_worth) = (0, 0, 0);
        for x in 0..=partners.len() {
            if x == partners.len() || partners[x] == other[x] && other[x] != ALONE {
                if other_worth > own_worth {
                    partners[start..x].copy_from_slice(&other[start..x]);
                }
                (start, own_worth, other_worth) = (x + 1, 0, 0);
            } else {
                own_worth += self.worth(a, b, x, partners[x]);
                other_worth += self.worth(a, b, x, other[x]);
            }
        }
    }

    /// Where the alignment comes back to an offset that it had before, pairs what lies between one to
    /// one if that is worth more. This is what finds a kernel replaced by a wholly different one.
    fn straighten(&mut self, partners: &mut [u32], a: &Keys, b: &Keys) {
        let len = partners.len();
        // By offset: the index after its last pair, and the worth of everything before that.
        let mut left_at = HashMap::<i64, (usize, u64)>::default();
        let (mut offset, mut next, mut total) = (0, 0, 0);
        let mut allowance = 8 * len + 1000;
        for x in 0..=len {
            let y = partners.get(x).map_or(b.names.len() as u32, |&y| y);
            if y == ALONE {
                continue;
            }
            let new_offset = i64::from(y) - x as i64;
            if new_offset != offset || x != next {
                left_at.insert(offset, (next, total));
                let straight = |x: usize| (x as i64 + new_offset) as u32;
                let stands = |from: usize| from == 0 || partners[from - 1] == straight(from - 1);
                if let Some(&(from, before)) = left_at.get(&new_offset).filter(|(from, _)| stands(*from))
                    && (new_offset == offset || allowance > 0)
                {
                    let mut at_best = before + worth::EQUAL * (x - from) as u64;
                    let is_better = (from..x).all(|x| {
                        allowance = allowance.saturating_sub(1);
                        at_best -= worth::EQUAL - self.worth(a, b, x, straight(x));
                        at_best > total
                    });
                    if is_better {
                        (from..x).for_each(|x| partners[x] = straight(x));
                        total = at_best;
                    }
                }
            }
            if x < len {
                total += self.worth(a, b, x, y);
            }
            (offset, next) = (new_offset, x + 1);
        }
    }

    /// The pairs, in order, whose names have most in common.
    fn like_names(&mut self, a: &[NameId], b: &[NameId]) -> Vec<(usize, usize)> {
        if a.len() * b.len() > MOST_CANDIDATES {
            return Vec::new();
        }
        let cell = |x: usize, y: usize| x * (b.len() + 1) + y;
        let mut best = vec![0; cell(a.len(), b.len()) + 1];
        for x in (0..a.len()).rev() {
            for y in (0..b.len()).rev() {
                let paired = self.likeness(a[x], b[y]) + best[cell(x + 1, y + 1)];
                best[cell(x, y)] = paired.max(best[cell(x + 1, y)]).max(best[cell(x, y + 1)]);
            }
        }
        let (mut x, mut y, mut pairs) = (0, 0, Vec::new());
        while best[cell(x, y)] > 0 {
            if best[cell(x, y)] == best[cell(x + 1, y)] {
                x += 1;
            } else if best[cell(x, y)] == best[cell(x, y + 1)] {
                y += 1;
            } else {
                pairs.push((x, y));
                (x, y) = (x + 1, y + 1);
            }
        }
        pairs
    }

    #[inline]
    fn worth(&mut self, a: &Keys, b: &Keys, x: usize, y: u32) -> u64 {
        let Some(&other) = b.names.get(y as usize) else {
            return 0;
        };
        if a.whole[x] == b.whole[y as usize] {
            worth::EQUAL
        } else if a.names[x] == other {
            worth::SAME_KERNEL
        } else if a.families[x] == b.families[y as usize] {
            worth::SAME_FAMILY
        } else if self.likeness(a.names[x], other) > 0 {
            worth::LIKE_NAME
        } else {
            worth::SAME_PLACE
        }
    }

    /// 0 for names that are not alike.
    fn likeness(&mut self, a: NameId, b: NameId) -> u32 {
        *self.likeness.entry((a, b)).or_insert_with(|| {
            let likeness = kernel_names::likeness(&self.catalog.name(a).words, &self.catalog.name(b).words);
            if likeness >= LIKE { likeness } else { 0 }
        })
    }
}

/// Pairs equal keys at each level in turn, inside the gaps that the last one left.
fn by_levels(a: &Keys, b: &Keys, levels: &[Level], end: End, allowance: &mut usize) -> Partners {
    let (mut partners, mut search) = (vec![ALONE; a.names.len()], Search::new(*allowance));
    for level in levels {
        for (xs, ys) in gaps(&partners, b.names.len()) {
            let (in_a, in_b) = (&level(a)[xs.clone()], &level(b)[ys.clone()]);
            let end = if xs.end == a.names.len() { end } else { End::Shared };
            search.common(in_a, in_b, end, |x, y| partners[xs.start + x] = (ys.start + y) as u32);
        }
    }
    *allowance = search.allowance_left();
    partners
}

/// Whether each kernel of `a` always has the same kernel of `b` in its place.
fn is_one_to_one(a: &Keys, b: &Keys) -> bool {
    let mut stand_ins = HashMap::default();
    let mut places = a.names.iter().zip(&b.names);
    a.names.len() == b.names.len() && places.all(|(a, b)| *stand_ins.entry(a).or_insert(b) == b)
}

/// The stretches between pairs that have launches on both sides.
fn gaps(partners: &[u32], b_len: usize) -> Vec<(Range<usize>, Range<usize>)> {
    let pairs = partners.iter().enumerate().filter(|&(_, &y)| y != ALONE).map(|(x, &y)| (x, y as usize));
    let (mut next, mut found) = ((0, 0), Vec::new());
    for (x, y) in pairs.chain([(partners.len(), b_len)]) {
        if next.0 < x && next.1 < y {
            found.push((next.0..x, next.1..y));
        }
        next = (x + 1, y + 1);
    }
    found
}
