//! The chunks that are still in their lanes' own places.
//!
//! A busy lane has two places and fills them in turn. So the other may hold the chunk before, which waits to be
//! sealed, or be empty and have the number of the chunk after.

use std::collections::BTreeMap;

use super::chunk::Chunk;
use crate::format::BlockHeader;

/// `read` gives a place's chunk, unless that was sealed while it was being read. Each chunk that comes before another
/// in the result is complete, and any chunk before those had been sealed by the time that this returns.
pub(super) fn read_all(
    places: impl Iterator<Item = (u64, BlockHeader)>,
    read: impl Fn(u64) -> Option<Chunk>,
) -> Vec<Chunk> {
    let mut lanes = BTreeMap::<u32, Vec<(u64, u64)>>::new();
    places.for_each(|(offset, header)| lanes.entry(header.lane).or_default().push((header.sequence, offset)));
    let mut chunks = Vec::new();
    for mut places in lanes.into_values() {
        places.sort_unstable();
        let mut later = None;
        for &(listed, offset) in places.iter().rev() {
            let chunk = read(offset).filter(|chunk| later.is_none_or(|later| chunk.header.sequence < later));
            later = Some(chunk.as_ref().map_or(listed, |chunk| chunk.header.sequence));
            chunks.extend(chunk.filter(|chunk| places.len() == 1 || chunk.header.used > 0));
        }
    }
    chunks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::block;

    /// Two places were listed with these numbers, and then read with these numbers and lengths.
    fn sequences(listed: [u64; 2], read: [Option<(u64, u64)>; 2]) -> Vec<u64> {
        let header = |sequence, used| BlockHeader { sequence, used, ..BlockHeader::new(block::LANE) };
        let chunk = |offset: u64| {
            read[offset as usize].map(|(sequence, used)| Chunk { offset, header: header(sequence, used), copy: None })
        };
        let chunks = read_all((0..).zip(listed.map(|sequence| header(sequence, 0))), chunk);
        chunks.iter().map(|chunk| chunk.header.sequence).collect()
    }

    #[test]
    fn a_lane_at_rest_gives_all_that_it_holds() {
        assert_eq!(sequences([7, 8], [Some((7, 100)), Some((8, 0))]), [7]);
        assert_eq!(sequences([7, 8], [Some((7, 100)), Some((8, 40))]), [8, 7]);
    }

    #[test]
    fn a_lane_that_moves_on_gives_nothing_that_could_follow_a_gap() {
        assert_eq!(sequences([7, 8], [Some((9, 40)), Some((8, 40))]), [8]);
        assert_eq!(sequences([7, 8], [Some((11, 40)), None]), [0; 0]);
    }
}
