//! Finds the period of a sequence of launches.
//!
//! A stretch of launches is known by the sum of its kernels' random weights, which does not depend
//! on their order, so threads may interleave differently in every step. Each kernel is tried as a
//! marker: if the stretches between its launches repeat, that is a period. The period with the
//! longest unbroken run wins, which is what prefers a whole step to the layers inside it.

use foldhash::HashMap;

/// Launches that vary must show more repeats than exact ones to be believed.
const FEWEST_INTERVALS: usize = 6;

/// A step, as a number of launches and the sum of their weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Period {
    pub len: usize,
    pub sum: u64,
}

/// A kernel that comes about every `len` launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub weight: u64,
    pub len: usize,
}

impl Marker {
    pub fn fits(self, len: usize) -> bool {
        len.abs_diff(self.len) <= self.len / 4
    }
}

/// Each kernel's launches, by its weight.
pub(super) struct Occurrences {
    by_weight: HashMap<u64, Vec<Occurrence>>,
    launches: usize,
}

impl Occurrences {
    pub fn of(weights: impl Iterator<Item = u64>) -> Self {
        let mut by_weight: HashMap<u64, Vec<Occurrence>> = HashMap::default();
        let (mut at, mut sum) = (0, 0u64);
        for weight in weights {
            by_weight.entry(weight).or_default().push(Occurrence { at, sum });
            (at, sum) = (at + 1, sum.wrapping_add(weight));
        }
        Self { by_weight, launches: at }
    }

    /// The period, and how many launches its longest run covers.
    pub fn period(&self) -> Option<(Period, usize)> {
        self.by_weight.values().filter_map(|occurrences| best_run(occurrences)).max_by_key(rank)
    }

    /// A short job may end after two whole steps, which is too few for a run. This is the likeliest
    /// period then: what lies between the last two launches of several kernels, the longer the better.
    pub fn last_stretch(&self) -> Option<Period> {
        let mut votes: HashMap<Period, usize> = HashMap::default();
        for occurrences in self.by_weight.values() {
            if let [.., before, last] = occurrences[..] {
                *votes.entry(before.until(last)).or_default() += 1;
            }
        }
        let best = votes.into_iter().max_by_key(|&(period, votes)| (votes * period.len, period.sum));
        best.map(|(period, _)| period)
    }

    /// The earliest of the kernels that come at the longest regular interval. Among thousands of
    /// kernels one may do so by chance, so two must agree.
    pub fn marker(&self) -> Option<Marker> {
        let regular = |(&weight, occurrences): (&u64, &Vec<Occurrence>)| {
            let mut lens: Vec<usize> = occurrences.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
            let middle = Some(lens.len() / 2).filter(|_| lens.len() >= FEWEST_INTERVALS)?;
            let marker = Marker { weight, len: *lens.select_nth_unstable(middle).1 };
            lens.retain(|&len| marker.fits(len));
            let is_regular = lens.len() * 5 >= (occurrences.len() - 1) * 4;
            let covers = lens.iter().sum::<usize>() * 2 >= self.launches;
            (is_regular && covers).then_some((marker, occurrences[0].at))
        };
        let mut markers: Vec<(Marker, usize)> = self.by_weight.iter().filter_map(regular).collect();
        markers.sort_unstable_by_key(|&(marker, first)| (std::cmp::Reverse(marker.len), first));
        let longest = markers.windows(2).find(|pair| pair[0].0.fits(pair[1].0.len))?[0].0;
        let alike = markers.into_iter().filter(|(marker, _)| longest.fits(marker.len));
        alike.min_by_key(|&(_, first)| first).map(|(marker, _)| marker)
    }
}

fn rank(&(period, covered): &(Period, usize)) -> (usize, std::cmp::Reverse<usize>, u64) {
    (covered, std::cmp::Reverse(period.len), period.sum)
}

/// One launch of a marker, and the sum of all weights before it.
#[derive(Clone, Copy, Debug)]
struct Occurrence {
    at: usize,
    sum: u64,
}

impl Occurrence {
    fn until(self, later: Self) -> Period {
        Period { len: later.at - self.at, sum: later.sum.wrapping_sub(self.sum) }
    }
}

fn best_run(occurrences: &[Occurrence]) -> Option<(Period, usize)> {
    let stretches: Vec<u64> = occurrences.windows(2).map(|pair| pair[0].until(pair[1]).sum).collect();
    // A marker may come several times a step. Start-up and the end would hide how many.
    let quarter = stretches.len() / 4;
    let parts = [&stretches[..], &stretches[quarter..], &stretches[quarter..stretches.len() - quarter]];
    let mut strides: Vec<usize> = parts.into_iter().map(shortest_period).chain([1]).collect();
    strides.sort_unstable();
    strides.dedup();
    let runs = strides.into_iter().filter_map(|stride| longest_run(occurrences, &stretches, stride));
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
fn longest_run(occurrences: &[Occurrence], stretches: &[u64], stride: usize) -> Option<(Period, usize)> {
    let (mut first, mut best) = (0, None::<(Period, usize)>);
    for at in stride..stretches.len() {
        if stretches[at] != stretches[at - stride] {
            first = at + 1 - stride;
        } else if at + 1 - first >= 2 * stride {
            let period = occurrences[first].until(occurrences[first + stride]);
            // The stretch after the last marker has no end, and is given the benefit of the doubt.
            let covered = occurrences[at + 1].at - occurrences[first].at + period.len / stride;
            if best.is_none_or(|(_, most)| covered > most) {
                best = Some((period, covered));
            }
        }
    }
    best
}
