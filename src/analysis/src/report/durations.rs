//! The spread of many durations. The median is exact until memory has to be given back.

use super::schema::DurationStats;

/// A folded duration keeps this many bits after its leading one, so the middle of its bucket is
/// within 2^-10, or 0.1%, of it.
const KEPT_BITS: u32 = 9;
const BUCKETS: usize = 1 << KEPT_BITS;

#[derive(Debug, Default)]
pub(super) struct Durations {
    count: u64,
    total: u64,
    squares: u128,
    min: u64,
    max: u64,
    /// Nearly all durations fit in 32 bits, at half the memory.
    short: Vec<u32>,
    long: Vec<u64>,
    /// Counts by power of two and then by bucket. Empty until folded; an unused power stays empty.
    histogram: Vec<Vec<u64>>,
}

impl Durations {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        self.min = if self.count == 0 { ns } else { self.min.min(ns) };
        self.max = self.max.max(ns);
        self.count += 1;
        self.total = self.total.saturating_add(ns);
        self.squares = self.squares.saturating_add(u128::from(ns) * u128::from(ns));
        match u32::try_from(ns) {
            _ if !self.histogram.is_empty() => self.tally(ns),
            Ok(ns) => self.short.push(ns),
            Err(_) => self.long.push(ns),
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many durations are held one by one.
    pub fn held(&self) -> usize {
        self.short.len() + self.long.len()
    }

    /// Trades the exact median for constant memory, if more than `most` durations are held.
    pub fn fold_above(&mut self, most: usize) {
        if self.held() > most {
            self.histogram.resize((u64::BITS - KEPT_BITS + 1) as usize, Vec::new());
            let short = std::mem::take(&mut self.short).into_iter().map(u64::from);
            for ns in short.chain(std::mem::take(&mut self.long)) {
                self.tally(ns);
            }
        }
    }

    #[inline(always)]
    fn tally(&mut self, ns: u64) {
        let power = (u64::BITS - ns.leading_zeros()).saturating_sub(KEPT_BITS);
        let buckets = &mut self.histogram[power as usize];
        if buckets.is_empty() {
            *buckets = vec![0; BUCKETS];
        }
        buckets[(ns >> power.saturating_sub(1)) as usize % BUCKETS] += 1;
    }

    /// The duration that has `rank` shorter ones.
    fn nth(&mut self, rank: usize) -> u64 {
        if self.histogram.is_empty() {
            return match rank.checked_sub(self.short.len()) {
                None => u64::from(*self.short.select_nth_unstable(rank).1),
                Some(rank) => *self.long.select_nth_unstable(rank).1,
            };
        }
        let mut seen = 0;
        for (power, buckets) in self.histogram.iter().enumerate() {
            for (bucket, count) in buckets.iter().enumerate() {
                seen += count;
                if seen > rank as u64 {
                    let leading = if power == 0 { 0 } else { BUCKETS };
                    let width = 1u64 << power.saturating_sub(1);
                    let middle = (leading + bucket) as u64 * width + width / 2;
                    return middle.clamp(self.min, self.max);
                }
            }
        }
        self.max
    }

    pub fn stats(mut self) -> Option<DurationStats> {
        let last = self.count.checked_sub(1)?;
        let lower = self.nth(last as usize / 2);
        let upper = self.nth(self.count as usize / 2);
        // Whole numbers first: the two terms are huge and nearly equal.
        let (square, count) = (u128::from(self.total).pow(2), u128::from(self.count));
        let scatter = self.squares.saturating_sub(square / count) as f64 - (square % count) as f64 / count as f64;
        Some(DurationStats {
            total_ns: self.total,
            mean_ns: self.total as f64 / self.count as f64,
            median_ns: (lower as f64 + upper as f64) / 2.0,
            median_exact: self.histogram.is_empty() || self.min == self.max,
            min_ns: self.min,
            max_ns: self.max,
            stddev_ns: (scatter.max(0.0) / last.max(1) as f64).sqrt(),
        })
    }
}

impl DurationStats {
    /// For a row with no sample of its own, and no total yet.
    pub(super) fn alike(ns: u64) -> Self {
        let about = ns as f64;
        Self {
            total_ns: 0,
            mean_ns: about,
            median_ns: about,
            median_exact: false,
            min_ns: ns,
            max_ns: ns,
            stddev_ns: 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn spread(values: &[u64], fold_after: usize) -> DurationStats {
        let mut durations = Durations::default();
        for &ns in values {
            durations.add(ns);
            durations.fold_above(fold_after);
        }
        durations.stats().unwrap()
    }

    #[test]
    fn matches_a_worked_example() {
        let found = spread(&[2, 4, 4, 4, 5, 5, 7, 9], usize::MAX);
        assert_eq!((found.total_ns, found.min_ns, found.max_ns), (40, 2, 9));
        assert_eq!((found.mean_ns, found.median_ns), (5.0, 4.5));
        assert_eq!(found.stddev_ns, (32.0f64 / 7.0).sqrt());
    }

    proptest! {
        #[test]
        fn the_median_is_exact_or_within_its_bound(
            mut values in prop::collection::vec((any::<u64>(), 14..64u32).prop_map(|(v, by)| v >> by), 2..200),
        ) {
            let (exact, folded) = (spread(&values, usize::MAX), spread(&values, 1));
            values.sort_unstable();
            let median = (values[(values.len() - 1) / 2] + values[values.len() / 2]) as f64 / 2.0;
            prop_assert!(exact.median_exact && exact.median_ns == median);
            prop_assert!((folded.median_ns - median).abs() <= median * 0.001);
            prop_assert!(!folded.median_exact || folded.median_ns == median);
        }
    }
}
