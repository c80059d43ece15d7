//! Sums over a window of time that moves, a tenth of its length at a time.

const SLICES: u64 = 10;

/// Which tenth of a window a moment falls in, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slice(u64);

#[derive(Clone, Copy, Debug)]
pub struct Window {
    slice_ns: u64,
}

impl Window {
    pub fn of(length_ns: u64) -> Self {
        Self { slice_ns: (length_ns / SLICES).max(1) }
    }

    pub fn length_ns(self) -> u64 {
        self.slice_ns * SLICES
    }

    #[inline]
    pub fn slice(self, unix_ns: u64) -> Slice {
        Slice(unix_ns / self.slice_ns)
    }

    /// Where the window begins whose last slice is `last`.
    pub fn start_unix_ns(self, last: Slice) -> u64 {
        last.0.saturating_sub(SLICES - 1) * self.slice_ns
    }
}

#[derive(Debug, Default)]
pub struct Recent<T> {
    slices: [(Slice, T); SLICES as usize],
}

impl<T: Default> Recent<T> {
    /// `None` if later slices have taken its place.
    #[inline]
    pub fn at(&mut self, slice: Slice) -> Option<&mut T> {
        let place = &mut self.slices[(slice.0 % SLICES) as usize];
        if place.0 < slice {
            *place = (slice, T::default());
        }
        (place.0 == slice).then_some(&mut place.1)
    }

    /// The sums of the window whose last slice is `last`.
    pub fn until(&self, last: Slice) -> impl Iterator<Item = &T> {
        let is_inside = move |slice: Slice| last.0.checked_sub(slice.0).is_some_and(|age| age < SLICES);
        self.slices.iter().filter(move |(slice, _)| is_inside(*slice)).map(|(_, sum)| sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_older_than_the_window_drops_out_and_cannot_come_back() {
        let (window, mut recent) = (Window::of(1000), Recent::<u64>::default());
        for ns in 5000..7550 {
            *recent.at(window.slice(ns)).unwrap() += 1;
        }
        assert_eq!(recent.at(window.slice(6599)), None);
        let sum = |ns| recent.until(window.slice(ns)).sum::<u64>();
        assert_eq!(window.start_unix_ns(window.slice(7549)), 6600);
        assert_eq!([7549, 8400, 8500].map(sum), [950, 50, 0]);
    }
}
