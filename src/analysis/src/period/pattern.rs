//! What a step looks like, how the best description is chosen, and how steps are picked out by it.

use super::find::{Marker, Occurrences, Period};

/// The busiest threads, which are tried alone and left out when all together show no period.
const THREADS_TRIED: usize = 3;
/// This many launches do not come twice by chance; fewer must come three times.
pub const SHORTEST_SEEN_TWICE: usize = 30;

/// What the search needs of a launch.
pub trait Launched {
    /// Its kernel, its node in a graph, and its device.
    fn place(&self) -> (u32, u16, u8);

    /// The same for a launch and its counterpart in every other step. Shapes are left out, since they change
    /// with the batch or the sequence's length.
    #[inline]
    fn key(&self) -> u64 {
        let (kernel, node, device) = self.place();
        u64::from(kernel) << 24 | u64::from(node) << 8 | u64::from(device)
    }

    /// A number below 64.
    fn thread(&self) -> u8;

    /// A random number for its key.
    #[inline]
    fn weight(&self) -> u64 {
        let mixed = (self.key() + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
    }
}

/// A set of threads, a bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threads(u64);

impl Threads {
    pub const ALL: Self = Self(u64::MAX);

    #[inline]
    pub fn has(self, sample: &impl Launched) -> bool {
        self.0 >> sample.thread() & 1 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// These threads launch the same kernels in every step.
    Exact(Period, Threads),
    /// The kernels vary, as they do with dynamic shapes, but one comes at regular intervals.
    Marked(Marker),
}

impl Pattern {
    /// The best pattern of a window.
    pub fn of(window: &[impl Launched]) -> Option<Self> {
        let occurrences = Occurrences::of(window.iter().map(Launched::weight));
        let mut exact = occurrences.period().map(|(period, run)| (period, run, Threads::ALL));
        if exact.is_none_or(|(_, run, _)| run * 2 < window.len()) {
            // A thread that keeps its own pace, such as a data loader, blurs the others' step.
            let parts = subsets(window).into_iter().filter_map(|threads| {
                let own = window.iter().filter(|sample| threads.has(*sample));
                let (period, run) = Occurrences::of(own.map(Launched::weight)).period()?;
                Some((period, run, threads))
            });
            exact = parts.chain(exact).max_by_key(|&(_, run, _)| run);
        }
        let twice = occurrences.last_stretch().filter(|period| {
            let is_longer = exact.is_none_or(|(_, run, _)| 2 * period.len > run);
            period.len >= SHORTEST_SEEN_TWICE
                && is_longer
                && Self::Exact(*period, Threads::ALL).cover(window) == 2 * period.len
        });
        let exact = twice.map(|period| (period, 2 * period.len, Threads::ALL)).or(exact);
        let Some((period, run, threads)) = exact else {
            return occurrences.marker().map(Self::Marked);
        };
        let exact = Self::Exact(period, threads);
        // Short runs are either layers of a step that varies, or whole steps with interruptions.
        let is_better = |marker: &Marker| {
            marker.len > 2 * period.len || exact.cover(window) * 5 < Self::Marked(*marker).cover(window) * 4
        };
        let marker = (run * 2 < window.len()).then(|| occurrences.marker()).flatten();
        Some(marker.filter(is_better).map_or(exact, Self::Marked))
    }

    pub fn threads(&self) -> Threads {
        match *self {
            Self::Exact(_, threads) => threads,
            Self::Marked(_) => Threads::ALL,
        }
    }

    /// Calls `found` with the start, the end and the launches of each step in the window.
    #[inline]
    pub fn scan(&self, window: &[impl Launched], found: impl FnMut(usize, usize, usize)) {
        match *self {
            Self::Exact(period, threads) => scan_exact(period, threads, window, found),
            Self::Marked(marker) => scan_marked(marker, window, found),
        }
    }

    /// How many of the window's launches are in steps.
    pub fn cover(&self, window: &[impl Launched]) -> usize {
        let mut covered = 0;
        self.scan(window, |_, _, launches| covered += launches);
        covered
    }
}

/// The sets of threads worth searching apart from the rest.
fn subsets(window: &[impl Launched]) -> Vec<Threads> {
    let mut counts = [0usize; u64::BITS as usize];
    window.iter().for_each(|sample| counts[usize::from(sample.thread())] += 1);
    let mut busiest: Vec<usize> = (0..counts.len()).filter(|&at| counts[at] > 0).collect();
    busiest.sort_by_key(|&at| std::cmp::Reverse(counts[at]));
    let present: u64 = busiest.iter().map(|at| 1 << at).sum();
    let bits = busiest.iter().take(THREADS_TRIED).map(|at| 1u64 << at);
    let two_busiest = bits.clone().take(2).sum();
    let mut sets: Vec<u64> = bits.flat_map(|bit| [bit, present & !bit]).chain([two_busiest]).collect();
    sets.retain(|&set| set != 0 && set != present);
    sets.sort_unstable();
    sets.dedup();
    sets.into_iter().map(Threads).collect()
}

#[inline]
fn scan_exact(period: Period, threads: Threads, window: &[impl Launched], mut found: impl FnMut(usize, usize, usize)) {
    let (mut first, mut len, mut sum) = (0, 0, 0u64);
    for (at, sample) in window.iter().enumerate() {
        if !threads.has(sample) {
            first += usize::from(len == 0);
            continue;
        }
        (len, sum) = (len + 1, sum.wrapping_add(sample.weight()));
        if len < period.len {
            continue;
        }
        if sum == period.sum {
            found(first, at + 1, len);
            (first, len, sum) = (at + 1, 0, 0);
        } else {
            (len, sum) = (len - 1, sum.wrapping_sub(window[first].weight()));
            first += 1;
            while first <= at && !threads.has(&window[first]) {
                first += 1;
            }
        }
    }
}

fn scan_marked(marker: Marker, window: &[impl Launched], mut found: impl FnMut(usize, usize, usize)) {
    let mut last = None;
    for at in (0..window.len()).filter(|&at| window[at].weight() == marker.weight) {
        if let Some(first) = last.replace(at).filter(|first| marker.fits(at - first)) {
            found(first, at, at - first);
        }
    }
}
