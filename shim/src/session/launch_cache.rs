//! One thread's cache of all that a repeated launch need not work out again.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cudatrace_trace::event::Param;

use crate::arch;
use crate::knowledge::Context;
use crate::knowledge::request::Request;
use crate::modes::{PreparedLaunch, WarmHook};
use crate::output::{Api, StoredShape};
use crate::sys::Map;

/// A thread that has made more distinct launches than this starts over, so its memory stays flat.
const MOST_CACHED: usize = 4096;

/// All that a cached launch depends on, in whole words.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct LaunchKey {
    words: [u64; 9],
}

impl LaunchKey {
    const COOPERATIVE: u64 = 1 << 16;
    const CAPTURED: u64 = 1 << 17;
    const WITHOUT_VALUES: u64 = 1 << 18;

    /// `context` is the deciding context of the request's stream.
    #[inline(always)]
    pub fn new(api: Api, request: &Request<'_>, context: Context, captured: bool) -> Self {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let Request { grid, block, cluster, .. } = *request;
        let flags = (u64::from(request.cooperative) * Self::COOPERATIVE) | (u64::from(captured) * Self::CAPTURED);
        let words = [
            flags | pair(api.number.into(), cluster[2]),
            context as u64,
            request.function as u64,
            request.stream.0 as u64,
            pair(grid[0], grid[1]),
            pair(grid[2], block[0]),
            pair(block[1], block[2]),
            request.shared_bytes,
            pair(cluster[0], cluster[1]),
        ];
        Self { words }
    }

    /// For a launch whose arguments are not there to be read.
    pub fn without_values(mut self) -> Self {
        self.words[0] |= Self::WITHOUT_VALUES;
        self
    }

    pub fn has_values(&self) -> bool {
        self.words[0] & Self::WITHOUT_VALUES == 0
    }

    pub fn is_captured(&self) -> bool {
        self.words[0] & Self::CAPTURED != 0
    }

    pub fn context(&self) -> Context {
        self.words[1] as Context
    }
}

impl PartialEq for LaunchKey {
    /// In registers: the default would store the words and call `bcmp`.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
    }
}

impl Hash for LaunchKey {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [_, context, function, stream, grid, rest_of_grid, _, shared_bytes, _] = self.words;
        state.write_u64(function ^ (stream ^ context).rotate_left(29));
        state.write_u64(grid ^ rest_of_grid.rotate_left(13) ^ shared_bytes.rotate_left(47));
    }
}

/// Most kernels' fit inside their cached launch, and cost no further cache miss.
pub type Params = smallvec::SmallVec<[Param; 8]>;

pub struct CachedLaunch {
    pub launch: Arc<PreparedLaunch>,
    /// The parameters whose values are recorded, and their length end to end.
    pub params: Params,
    pub args_len: usize,
    pub stored: StoredShape,
    pub provisional: Option<Provisional>,
    /// `None` if it cannot take the warm path.
    pub warm_hooks: Option<Box<[Box<dyn WarmHook>]>>,
}

/// A runtime launch of which the driver will know more: the runtime has yet to choose a context, or
/// its function is unknown to us.
#[derive(Clone, Copy, Debug)]
pub struct Provisional {
    /// The runtime's key for the kernel, if that is known.
    pub function: Option<usize>,
}

pub type LaunchCache = Cache<CachedLaunch>;

pub struct Cache<T> {
    /// By slot.
    entries: Vec<Entry<T>>,
    slots: Map<LaunchKey, usize>,
    last: usize,
    /// Programs repeat themselves, so the next launch is usually the one that came next before.
    /// Checking that guess is off the critical path, where a hash look-up is all on it.
    expected: usize,
}

struct Entry<T> {
    key: LaunchKey,
    /// The entry that was found after this one, last time.
    successor: usize,
    value: T,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), slots: Map::default(), last: 0, expected: 0 }
    }
}

impl<T> Cache<T> {
    pub fn clear(&mut self) {
        self.entries.clear();
        self.slots.clear();
    }

    #[inline(always)]
    pub fn find(&mut self, key: &LaunchKey) -> Option<&mut T> {
        if self.entries.get(self.expected).is_some_and(|entry| entry.key == *key) {
            self.advance()
        } else {
            self.look_up(*key)
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> Option<&mut T> {
        let entry = self.entries.get_mut(self.expected)?;
        self.last = std::mem::replace(&mut self.expected, entry.successor);
        Some(&mut entry.value)
    }

    #[inline(never)]
    fn look_up(&mut self, key: LaunchKey) -> Option<&mut T> {
        self.expected = *self.slots.get(&key)?;
        if let Some(previous) = self.entries.get_mut(self.last) {
            previous.successor = self.expected;
        }
        self.advance()
    }

    /// `make` is given the slot.
    pub fn insert(&mut self, key: LaunchKey, make: impl FnOnce(u16) -> T) {
        if self.entries.len() == MOST_CACHED {
            self.clear();
        }
        self.last = self.entries.len();
        self.entries.push(Entry { key, successor: self.last, value: make(self.last as u16) });
        self.slots.insert(key, self.last);
    }

    /// The one that was last found or inserted.
    pub fn last(&mut self) -> &mut T {
        &mut self.entries[self.last].value
    }

    /// The one that is likely to be found next.
    #[inline(always)]
    pub fn expected(&self) -> Option<&T> {
        self.entries.get(self.expected).map(|entry| &entry.value)
    }

    /// A framework runs so much between launches that the next entry would have left every cache.
    #[inline(always)]
    pub fn prefetch(&self) {
        if self.expected != self.last {
            arch::prefetch(self.entries.as_ptr().wrapping_add(self.expected).cast(), size_of::<Entry<T>>());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::knowledge::StreamHandle;

    const API: Api = Api { number: 1, name: "cuLaunchKernel" };

    fn key(function: usize) -> LaunchKey {
        LaunchKey::new(API, &Request { function, ..Request::default() }, 0, false)
    }

    #[test]
    fn every_part_of_a_request_is_part_of_its_key() {
        let plain = Request::default();
        let dims = [[1, 0, 0], [0, 1, 0], [0, 0, 1]];
        let mut requests = vec![
            plain,
            Request { function: 1, ..plain },
            Request { shared_bytes: 1 << 40, ..plain },
            Request { stream: StreamHandle(1), ..plain },
            Request { cooperative: true, ..plain },
        ];
        requests.extend(dims.map(|grid| Request { grid, ..plain }));
        requests.extend(dims.map(|block| Request { block, ..plain }));
        requests.extend(dims.map(|cluster| Request { cluster, ..plain }));
        let mut keys: Vec<_> = requests.iter().map(|request| LaunchKey::new(API, request, 0, false)).collect();
        keys.extend([
            LaunchKey::new(Api { number: 2, ..API }, &plain, 0, false),
            LaunchKey::new(API, &plain, 1, false),
            LaunchKey::new(API, &plain, 0, true),
            keys[0].without_values(),
        ]);
        assert_eq!(keys.iter().collect::<crate::sys::Set<_>>().len(), keys.len());
    }

    #[test]
    fn a_sequence_that_repeats_is_guessed_and_one_that_strays_is_still_found() {
        let mut cache = Cache::default();
        (0..3).for_each(|function| cache.insert(key(function), |_| function));
        for function in [0, 1, 2, 0] {
            cache.find(&key(function));
        }
        for function in [1, 2, 0, 1] {
            assert_eq!((cache.expected, cache.find(&key(function)).copied()), (function, Some(function)));
        }
        assert_eq!((cache.find(&key(0)).copied(), cache.find(&key(9)).copied()), (Some(0), None));
    }

    #[test]
    fn a_full_cache_starts_over() {
        let mut cache = Cache::default();
        (0..=MOST_CACHED).for_each(|function| cache.insert(key(function), |slot| slot));
        assert_eq!((cache.find(&key(MOST_CACHED)).copied(), cache.find(&key(1)).copied()), (Some(0), None));
    }
}
