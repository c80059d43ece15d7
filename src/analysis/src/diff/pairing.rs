//! Pairs two processes' sequences by what they hold. Thread ids and stream numbers are no guide: both
//! change with the interleaving of threads.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;

/// Past this many candidate pairs, sequences are paired in order of first use.
const MOST_CANDIDATES: usize = 1 << 18;
const BINS: usize = 64;

/// A fixed-size outline of a sequence.
#[derive(Clone, Debug)]
pub struct Sketch {
    /// Launches, by kernel.
    counts: [u64; BINS],
    /// The least hash of a whole launch in each bin. Sequences agree in as many bins as they share launches.
    least: [u32; BINS],
}

impl Default for Sketch {
    fn default() -> Self {
        Self { counts: [0; BINS], least: [u32::MAX; BINS] }
    }
}

impl Sketch {
    #[inline]
    pub fn add(&mut self, kernel: u32, launch: u32) {
        self.counts[kernel as usize % BINS] += 1;
        let least = &mut self.least[launch as usize % BINS];
        *least = launch.min(*least);
    }

    fn likeness(&self, other: &Self) -> u64 {
        let counts = || self.counts.iter().zip(&other.counts);
        let shared: u64 = counts().map(|(a, b)| a.min(b)).sum();
        let all: u64 = counts().map(|(a, b)| a.max(b)).sum();
        let used = || self.least.iter().zip(&other.least).filter(|&(a, b)| *a.min(b) != u32::MAX);
        let agreed = used().filter(|(a, b)| a == b).count();
        1000 * shared / all.max(1) + (1000 * agreed / used().count().max(1)) as u64
    }
}

/// For each item of `a`, its partner in `b`.
#[derive(Debug)]
pub struct Pairing {
    partners: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl Pairing {
    pub fn new(a_len: usize, b_len: usize) -> Self {
        Self { partners: vec![None; a_len], taken: vec![false; b_len] }
    }

    /// Pairs free items that have equal keys, in order.
    pub fn by_key<K: Eq + std::hash::Hash>(&mut self, a: impl Fn(usize) -> K, b: impl Fn(usize) -> K) {
        let (free_a, free_b) = self.free();
        let mut waiting = HashMap::<K, VecDeque<usize>>::default();
        for y in free_b {
            waiting.entry(b(y)).or_default().push_back(y);
        }
        for x in free_a {
            if let Some(y) = waiting.get_mut(&a(x)).and_then(VecDeque::pop_front) {
                self.pair(x, y);
            }
        }
    }

    /// Pairs free sequences, the most alike first, until one side has none. `sketch` is given a side and an item.
    pub fn by_likeness<E>(&mut self, mut sketch: impl FnMut(usize, usize) -> Result<Sketch, E>) -> Result<(), E> {
        let (free_a, free_b) = self.free();
        if !(2..=MOST_CANDIDATES).contains(&(free_a.len() * free_b.len())) {
            self.by_key(|_| (), |_| ());
            return Ok(());
        }
        let sketches: Vec<Sketch> = free_b.iter().map(|&y| sketch(1, y)).collect::<Result<_, _>>()?;
        let mut candidates = Vec::new();
        for x in free_a {
            let own = sketch(0, x)?;
            let others = free_b.iter().zip(&sketches);
            candidates.extend(others.map(|(&y, other)| (Reverse(own.likeness(other)), x, y)));
        }
        candidates.sort_unstable();
        for (_, x, y) in candidates {
            if self.partners[x].is_none() && !self.taken[y] {
                self.pair(x, y);
            }
        }
        Ok(())
    }

    /// Every item of either side once: the pairs, and those left alone.
    pub fn all(&self) -> impl Iterator<Item = (Option<usize>, Option<usize>)> {
        let from_a = self.partners.iter().enumerate().map(|(x, &y)| (Some(x), y));
        from_a.chain(self.free().1.into_iter().map(|y| (None, Some(y))))
    }

    fn pair(&mut self, x: usize, y: usize) {
        (self.partners[x], self.taken[y]) = (Some(y), true);
    }

    fn free(&self) -> (Vec<usize>, Vec<usize>) {
        let a = (0..self.partners.len()).filter(|&x| self.partners[x].is_none());
        let b = (0..self.taken.len()).filter(|&y| !self.taken[y]);
        (a.collect(), b.collect())
    }
}
