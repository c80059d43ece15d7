//! Hands out runs of numbers, and takes them back in any order.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end of each free run, by its start.
pub struct FreeList(BTreeMap<u32, u32>);

impl FreeList {
    pub fn new(len: u32) -> Self {
        Self(BTreeMap::from([(0, len)]))
    }

    /// The lowest that fits, so that what is in use stays in the caches.
    pub fn take(&mut self, len: u32) -> Option<Range<u32>> {
        if len == 0 {
            return Some(0..0);
        }
        let (&start, &end) = self.0.iter().find(|&(start, end)| end - start >= len)?;
        self.0.remove(&start);
        if start + len < end {
            self.0.insert(start + len, end);
        }
        Some(start..start + len)
    }

    pub fn give_back(&mut self, run: Range<u32>) {
        if run.is_empty() {
            return;
        }
        let end = self.0.remove(&run.end).unwrap_or(run.end);
        match self.0.range_mut(..run.start).next_back() {
            Some((_, before)) if *before == run.start => *before = end,
            _ => drop(self.0.insert(run.start, end)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_come_back_in_any_order_join_up() {
        let mut list = FreeList::new(10);
        let runs = [3, 3, 4].map(|len| list.take(len).unwrap());
        assert_eq!((runs.clone(), list.take(1)), ([0..3, 3..6, 6..10], None));
        for at in [0, 2] {
            list.give_back(runs[at].clone());
        }
        assert_eq!(list.take(5), None);
        list.give_back(runs[1].clone());
        assert_eq!(list.take(10), Some(0..10));
    }
}
