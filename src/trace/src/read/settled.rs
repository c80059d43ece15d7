//! Tells a gap in a live ring from one in its listing.
//!
//! The process may seal one chunk in a place that the listing has passed, and the next in a place that it has yet to reach.
//! So the ring is listed twice: the second listing lacks nothing that is older than a chunk of the first, unless that is gone.

use std::collections::BTreeMap;

use super::chunk::Chunk;
use crate::format::{BlockHeader, block};

/// By lane, the number of the newest sealed chunk in the first listing.
pub(super) struct Settled(BTreeMap<u32, u64>);

impl Settled {
    pub fn of(first_listing: impl Iterator<Item = BlockHeader>) -> Self {
        let mut newest = BTreeMap::<u32, u64>::new();
        for header in first_listing.filter(|header| header.kind == block::SEALED) {
            let sequence = newest.entry(header.lane).or_default();
            *sequence = header.sequence.max(*sequence);
        }
        Self(newest)
    }

    /// Ends a lane of the second listing before a gap that the next listing may fill.
    pub fn cut_at_later_gap(&self, chunks: &mut Vec<Chunk>) {
        chunks.sort_by_key(|chunk| chunk.header.sequence);
        let may_be_filled = |pair: &[Chunk]| {
            let (before, after) = (&pair[0].header, &pair[1].header);
            after.sequence - before.sequence > 1 && self.0.get(&after.lane).is_none_or(|&it| after.sequence > it)
        };
        if let Some(at) = chunks.windows(2).position(may_be_filled) {
            chunks.truncate(at + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(first: &[u64], second: &[u64]) -> Vec<u64> {
        let header = |&sequence: &u64| BlockHeader { sequence, ..BlockHeader::new(block::SEALED) };
        let mut chunks = Vec::from_iter(second.iter().map(|it| Chunk { offset: 0, header: header(it), copy: None }));
        Settled::of(first.iter().map(header)).cut_at_later_gap(&mut chunks);
        chunks.iter().map(|chunk| chunk.header.sequence).collect()
    }

    #[test]
    fn a_chunk_waits_for_the_one_that_was_sealed_behind_the_listing() {
        assert_eq!(kept(&[8, 9, 5, 6, 7], &[8, 9, 5, 11, 7]), [5, 7, 8, 9]);
        assert_eq!(kept(&[], &[0, 2]), [0]);
    }

    #[test]
    fn real_gaps_and_newer_chunks_in_a_row_stay() {
        assert_eq!(kept(&[1, 9, 7, 8], &[1, 9, 10, 8]), [1, 8, 9, 10]);
        assert_eq!(kept(&[1, 2, 3], &[7, 8, 9]), [7, 8, 9]);
    }
}
