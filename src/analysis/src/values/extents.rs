//! A value for each of some spans of addresses, which do not overlap.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Debug)]
pub struct Extents<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Extents<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Extents<T> {
    pub fn overlapping(&mut self, span: Range<u64>) -> impl Iterator<Item = (Range<u64>, &mut T)> {
        let before = self.0.range_mut(..span.end).rev().map(|(&start, (end, value))| (start..*end, value));
        before.take_while(move |(own, _)| own.end > span.start)
    }

    /// Takes out whatever overlaps `span`, whole.
    pub fn take(&mut self, span: Range<u64>) -> Vec<(Range<u64>, T)> {
        let starts = Vec::from_iter(self.overlapping(span).map(|(own, _)| own.start));
        starts.into_iter().filter_map(|start| self.0.remove(&start).map(|(end, value)| (start..end, value))).collect()
    }

    pub fn insert(&mut self, span: Range<u64>, value: T) {
        self.take(span.clone());
        self.0.insert(span.start, (span.end, value));
    }

    /// The value of the span that holds all of `span` and more.
    pub fn around(&mut self, span: Range<u64>) -> Option<&mut T> {
        let (own, value) = self.overlapping(span.clone()).next()?;
        (own != span && own.start <= span.start && span.end <= own.end).then_some(value)
    }
}
