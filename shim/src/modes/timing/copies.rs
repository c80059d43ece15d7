//! Pairs CUPTI's records of copies and memsets with our copies.
//!
//! One thread's copies on one stream run in order. CUPTI reports some in another form or not at all, so a record
//! goes to the oldest copy of its kind and size, and those before that one stay untimed.

use std::collections::VecDeque;
use std::ops::Range;

use cudatrace_trace::event::LaunchId;

use crate::sys::Map;

/// If this many are waiting on one stream, the oldest one's record is not coming.
const MOST_WAITING: usize = 1 << 16;
/// How many copies in a row may have no record.
const MOST_SKIPPED: usize = 256;

/// CUPTI's number for the stream, and the calling thread where CUPTI keeps threads apart.
pub type Queue = (u32, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub is_memset: bool,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct WaitingCopy {
    pub number: u64,
    pub from_id: LaunchId,
    pub extent: Extent,
}

#[derive(Default)]
pub struct CopyJoin(Map<Queue, VecDeque<WaitingCopy>>);

impl CopyJoin {
    pub fn wait_for(&mut self, queue: Queue, copy: WaitingCopy) {
        let waiting = self.0.entry(queue).or_default();
        if waiting.len() == MOST_WAITING {
            waiting.pop_front();
        }
        waiting.push_back(copy);
    }

    pub fn cancel(&mut self, numbers: &Range<u64>) {
        self.0.values_mut().for_each(|waiting| waiting.retain(|copy| !numbers.contains(&copy.number)));
    }

    /// Copies before `first_number` have their records in another buffer.
    pub fn take(&mut self, queue: Queue, extent: Extent, first_number: u64) -> Option<WaitingCopy> {
        let waiting = self.0.get_mut(&queue)?;
        let start = waiting.partition_point(|copy| copy.number < first_number);
        let skipped = waiting.range(start..).take(MOST_SKIPPED).position(|copy| copy.extent == extent)?;
        waiting.drain(start..=start + skipped).next_back()
    }

    /// Keeps memory flat in a job whose streams keep changing.
    pub fn tidy(&mut self) {
        self.0.retain(|_, waiting| !waiting.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: Queue = (7, 1);

    fn of(bytes: u64) -> Extent {
        Extent { is_memset: false, bytes }
    }

    fn taken<const N: usize>(sizes: &[u64], records: [(Extent, u64); N]) -> [Option<u64>; N] {
        let mut join = CopyJoin::default();
        for (&bytes, number) in sizes.iter().zip(1..) {
            join.wait_for(QUEUE, WaitingCopy { number, from_id: 1, extent: of(bytes) });
        }
        records.map(|(extent, first)| join.take(QUEUE, extent, first).map(|copy| copy.number))
    }

    #[test]
    fn a_copy_with_no_record_does_not_take_a_later_ones() {
        assert_eq!(taken(&[4, 8, 4], [(of(8), 0), (of(4), 0), (of(4), 0)]), [Some(2), Some(3), None]);
    }

    #[test]
    fn a_record_of_no_copy_takes_nothing() {
        let memset = Extent { is_memset: true, bytes: 4 };
        assert_eq!(taken(&[4], [(memset, 0), (of(5), 0), (of(4), 0)]), [None, None, Some(1)]);
    }

    #[test]
    fn a_buffer_that_overtakes_another_leaves_the_earlier_copies_waiting() {
        assert_eq!(taken(&[4, 4], [(of(4), 2), (of(4), 0)]), [Some(2), Some(1)]);
    }
}
