//! Finds the period of a sequence of launches.
//!
//! A stretch of launches is known by the sum of its kernels' random weights, which does not depend
//! on their order, so threads may interleave differently in every step. Each kernel is tried as a
//! marker: if the stretches between its launches repeat, that is a period. The period with the
//! longest unbroken run wins, which is what prefers a whole step to the layers inside it.

use foldhash::HashMap;

/// A step, as a number of launches and the sum of their weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Period {
    pub len: usize,
    pub sum: u64,
}

/// The period, and how many launches its longest run covers.
pub(super) fn period(weights: impl Iterator<Item = u64>) -> Option<(Period, usize)> {
    let mut marks: HashMap<u64, Vec<Mark>> = HashMap::default();
    let mut sum = 0u64;
    for (at, weight) in weights.enumerate() {
        marks.entry(weight).or_default().push(Mark { at, sum });
        sum = sum.wrapping_add(weight);
    }
    let runs = marks.values().filter_map(|marks| best_run(marks));
    runs.max_by_key(rank)
}

fn rank(&(period, covered): &(Period, usize)) -> (usize, std::cmp::Reverse<usize>, u64) {
    (covered, std::cmp::Reverse(period.len), period.sum)
}

/// One launch of a marker, and the sum of all weights before it.
#[derive(Clone, Copy, Debug)]
struct Mark {
    at: usize,
    sum: u64,
}

impl Mark {
    fn until(self, later: Self) -> Period {
        Period {
            len: later.at - self.at,
            sum: later.sum.wrapping_sub(self.sum),
        }
    }
}

fn best_run(marks: &[Mark]) -> Option<(Period, usize)> {
    let stretches: Vec<u64> = marks
        .windows(2)
        .map(|pair| pair[0].until(pair[1]).sum)
        .collect();
    // A marker may come several times a step. Start-up and the end would hide how many.
    let quarter = stretches.len() / 4;
    let parts = [
        &stretches[..],
        &stretches[quarter..],
        &stretches[quarter..stretches.len() - quarter],
    ];
    let mut strides: Vec<usize> = parts.into_iter().map(shortest_period).chain([1]).collect();
    strides.sort_unstable();
    strides.dedup();
    let runs = strides
        .into_iter()
        .filter_map(|stride| longest_run(marks, &stretches, stride));
    runs.max_by_key(rank)
}

/// Knuth, Morris and Pratt's: the length less the longest proper prefix that is also a suffix.
fn shortest_period(items: &[u64]) -> usize {
    let mut borders = vec![0; items.len()];
    let mut border = 0;
    for at in 1..items.len() {
        while border > 0 && items[at] != items[border] {
            border = borders[border - 1];
        }
        border += usize::from(items[at] == items[border]);
        borders[at] = border;
    }
    (items.len() - border).max(1)
}

/// The longest run in which the stretches repeat every `stride`, at least once over.
fn longest_run(marks: &[Mark], stretches: &[u64], stride: usize) -> Option<(Period, usize)> {
    let (mut first, mut best) = (0, None::<(Period, usize)>);
    for at in stride..stretches.len() {
        if stretches[at] != stretches[at - stride] {
            first = at + 1 - stride;
        } else if at + 1 - first >= 2 * stride {
            let period = marks[first].until(marks[first + stride]);
            // The stretch after the last marker has no end, and is given the benefit of the doubt.
            let covered = marks[at + 1].at - marks[first].at + period.len / stride;
            if best.is_none_or(|(_, most)| covered > most) {
                best = Some((period, covered));
            }
        }
    }
    best
}
