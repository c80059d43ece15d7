//! A long common subsequence, in time linear in the input however many edits there are.
//!
//! Myers's search is quadratic in the number of edits, and a change that repeats in every step makes
//! hundreds of thousands. So this one looks a fixed number of edits ahead, keeps the first half of the
//! best path and starts again from there. It is bounded by work and not by a deadline, so that a gate
//! gives the same answer on a busy machine.

/// How many edits the search looks ahead: normally, and at most where it finds little in common.
const NEAR: usize = 64;
const FAR: usize = 4096;
/// Shorter inputs are searched faster than they are filtered.
const WORTH_FILTERING: usize = 256;
const UNREACHED: u32 = u32::MAX;

/// Whether two inputs end at the same place, or were cut off wherever they had come to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Shared,
    Open,
}

#[derive(Debug)]
pub struct Search {
    /// Row `d` starts at `row(d)`. Its cell `t` is how far into `a` a path with `t` deletions and
    /// `d - t` insertions can come.
    reach: Vec<u32>,
    /// Cells left to spend on looking further than `NEAR`.
    allowance: usize,
}

/// Equal keys from `a[x]` and `b[y]` on.
#[derive(Clone, Copy, Debug)]
struct Run {
    x: usize,
    y: usize,
    len: usize,
}

impl Search {
    pub fn new(allowance: usize) -> Self {
        Self { reach: Vec::new(), allowance }
    }

    pub fn allowance_left(&self) -> usize {
        self.allowance
    }

    /// Calls `pair` with the indices of the keys in common, in no particular order.
    pub fn common(&mut self, a: &[u32], b: &[u32], end: End, mut pair: impl FnMut(usize, usize)) {
        let head = common_prefix(a, b);
        (0..head).for_each(|at| pair(at, at));
        let ends = a[head..].iter().rev().zip(b[head..].iter().rev());
        let tail = ends.take_while(|(a, b)| end == End::Shared && a == b).count();
        (1..=tail).for_each(|back| pair(a.len() - back, b.len() - back));
        let (a, b) = (&a[head..a.len() - tail], &b[head..b.len() - tail]);
        if a.len() + b.len() < WORTH_FILTERING {
            return self.walk(a, b, |x, y| pair(head + x, head + y));
        }
        let ((a, a_places), (b, b_places)) = (also_in(a, b), also_in(b, a));
        self.walk(&a, &b, |x, y| pair(head + a_places[x] as usize, head + b_places[y] as usize));
    }

    fn walk(&mut self, a: &[u32], b: &[u32], mut pair: impl FnMut(usize, usize)) {
        let (mut x, mut y) = (0, 0);
        while x < a.len() && y < b.len() {
            let (from_x, from_y) = (x, y);
            for run in self.next_runs(&a[x..], &b[y..]) {
                (0..run.len).for_each(|at| pair(from_x + run.x + at, from_y + run.y + at));
                (x, y) = (from_x + run.x + run.len, from_y + run.y + run.len);
            }
        }
    }

    /// The start of a good path: one run for each edit, after the run that needs none.
    fn next_runs(&mut self, a: &[u32], b: &[u32]) -> Vec<Run> {
        self.reach.clear();
        self.reach.push(common_prefix(a, b) as u32);
        let (mut edits, mut horizon) = (0, NEAR);
        loop {
            edits += 1;
            let is_done = self.add_row(a, b, edits);
            if !is_done && edits < horizon {
                continue;
            }
            let mut path = self.best_path(a.len(), b.len(), edits);
            let last = path[edits];
            if last.x + last.len == a.len() || last.y + last.len == b.len() {
                return path;
            }
            // Little in common ahead suggests a block that is longer than the horizon.
            let ahead: usize = path[edits / 2 + 1..].iter().map(|run| run.len).sum();
            let cost = row(2 * horizon) - row(horizon);
            if ahead >= edits || horizon == FAR || cost > self.allowance {
                path.truncate(edits / 2 + 1);
                return path;
            }
            self.allowance -= cost;
            horizon *= 2;
        }
    }

    /// Whether a path with this many edits leaves nothing more to pair.
    fn add_row(&mut self, a: &[u32], b: &[u32], edits: usize) -> bool {
        let mut is_done = true;
        let mut has_ended = false;
        for deletions in 0..=edits {
            let reach = self.arrival(a.len(), b.len(), edits, deletions).map(|(x, _)| {
                let y = x + edits - 2 * deletions;
                let len = common_prefix(&a[x..], &b[y..]);
                has_ended |= x + len == a.len() && y + len == b.len();
                is_done &= x + len == a.len() || y + len == b.len();
                (x + len) as u32
            });
            self.reach.push(reach.unwrap_or(UNREACHED));
        }
        is_done || has_ended
    }

    /// Where in `a` the best path stands just after its last edit, and its deletions before that edit.
    #[inline]
    fn arrival(&self, a_len: usize, b_len: usize, edits: usize, deletions: usize) -> Option<(usize, usize)> {
        let before = |deletions: usize| {
            let reach = self.reach[row(edits - 1) + deletions];
            (reach != UNREACHED).then_some(reach as usize)
        };
        let deleted = deletions.checked_sub(1).and_then(before).filter(|&x| x < a_len);
        let inserted = Some(deletions).filter(|&t| t < edits).and_then(before);
        let inserted = inserted.filter(|&x| x + edits - 2 * deletions <= b_len);
        deleted.map(|x| (x + 1, deletions - 1)).max(inserted.map(|x| (x, deletions)))
    }

    /// The path that leaves least of the longer side, since the difference in length has to be paid
    /// for sooner or later.
    fn best_path(&self, a_len: usize, b_len: usize, edits: usize) -> Vec<Run> {
        let left = |&deletions: &usize| {
            let x = self.reach[row(edits) + deletions] as usize;
            let (in_a, in_b) = (a_len - x, b_len - (x + edits - 2 * deletions));
            (in_a.max(in_b), in_a.min(in_b))
        };
        let reached = (0..=edits).filter(|t| self.reach[row(edits) + t] != UNREACHED);
        let mut deletions = reached.min_by_key(left).unwrap_or(0);
        let mut path = Vec::with_capacity(edits + 1);
        for edits in (0..=edits).rev() {
            let arrival = (edits > 0).then(|| self.arrival(a_len, b_len, edits, deletions));
            let (x, before) = arrival.flatten().unwrap_or((0, 0));
            let len = self.reach[row(edits) + deletions] as usize - x;
            path.push(Run { x, y: x + edits - 2 * deletions, len });
            deletions = before;
        }
        path.reverse();
        path
    }
}

fn row(edits: usize) -> usize {
    edits * (edits + 1) / 2
}

#[inline]
pub fn common_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    const BLOCK: usize = 32;
    let count = |a: &[T], b: &[T]| a.iter().zip(b).take(BLOCK).take_while(|(a, b)| a == b).count();
    let first = count(a, b);
    if first < BLOCK {
        return first;
    }
    let blocks = a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK));
    let whole = BLOCK * blocks.take_while(|(a, b)| a == b).count();
    whole + count(&a[whole..], &b[whole..])
}

/// The keys that `other` may hold too, and their places. The rest could never be paired.
fn also_in(keys: &[u32], other: &[u32]) -> (Vec<u32>, Vec<u32>) {
    let mut seen = vec![0u16; other.len().next_power_of_two()];
    let mask = seen.len() - 1;
    let bit = |key: u32| ((key >> 4) as usize & mask, 1 << (key & 15));
    for (word, bit) in other.iter().map(|&key| bit(key)) {
        seen[word] |= bit;
    }
    let placed = keys.iter().copied().zip(0..);
    placed
        .filter(|&(key, _)| {
            let (word, bit) = bit(key);
            seen[word] & bit != 0
        })
        .unzip()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::diff::digest::digest;

    /// Checks that the pairs are a common subsequence, and counts them.
    fn paired(a: &[u32], b: &[u32], allowance: usize) -> usize {
        let mut pairs = Vec::new();
        Search::new(allowance).common(a, b, End::Shared, |x, y| pairs.push((x, y)));
        pairs.sort_unstable();
        assert!(pairs.iter().all(|&(x, y)| a[x] == b[y]));
        assert!(pairs.is_sorted_by(|p, q| p.0 < q.0 && p.1 < q.1));
        pairs.len()
    }

    fn longest_by_table(a: &[u32], b: &[u32]) -> usize {
        let mut table = vec![vec![0; b.len() + 1]; a.len() + 1];
        for x in 0..a.len() {
            for y in 0..b.len() {
                let diagonal = table[x][y] + usize::from(a[x] == b[y]);
                table[x + 1][y + 1] = diagonal.max(table[x][y + 1]).max(table[x + 1][y]);
            }
        }
        table[a.len()][b.len()]
    }

    proptest! {
        #[test]
        fn within_the_horizon_it_is_the_longest(a in vec(0..4u32, 0..32), b in vec(0..4u32, 0..32)) {
            prop_assert_eq!(paired(&a, &b, 0), longest_by_table(&a, &b));
        }

        #[test]
        fn past_it_it_is_still_a_subsequence(a in vec(0..9u32, 0..400), b in vec(0..9u32, 0..400)) {
            prop_assert!(paired(&a, &b, 0) <= longest_by_table(&a, &b));
        }
    }

    #[test]
    fn blocks_longer_than_the_horizon_are_crossed() {
        let keys = |seed: u64, len: u64| (0..len).map(move |at| (digest((seed, at)) % 50) as u32);
        let a: Vec<u32> = keys(1, 700).chain(keys(2, 5000)).collect();
        let b: Vec<u32> = keys(2, 5000).chain(keys(3, 700)).collect();
        assert_eq!(paired(&a, &b, 32 << 20), 5000);
    }
}
