//! The launches of one thread on one stream, as much of each as is compared.

use std::ops::Range;

use cudatrace_trace::event::{Launch, LaunchId};
use foldhash::HashMap;

use super::catalog::ConfigId;
use super::digest::digest;

/// Stands for any address that was passed as an integer.
pub const ADDRESS: u64 = USER_MAPPINGS.start;
/// Where Linux puts heaps, maps and stacks, and so the driver its handles and most device memory.
pub const USER_MAPPINGS: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;

/// One launch.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub id: LaunchId,
    pub config: ConfigId,
    /// A hash of its name, dimensions and scalars. Good for aligning, too short to prove equality.
    pub key: u32,
    /// Where its scalars start in its sequence's.
    scalars: usize,
}

#[derive(Debug, Default)]
pub struct Sequence {
    pub stream: u32,
    pub entries: Vec<Entry>,
    scalars: Vec<u64>,
    /// Of its launches in order, and of the same in any order.
    pub order_digest: u64,
    pub content_digest: u64,
}

impl Sequence {
    /// `key` is the digest of `config`.
    #[inline]
    pub fn push(&mut self, launch: &Launch<'_>, config: ConfigId, mut key: u64, scalars: impl Iterator<Item = u64>) {
        let start = self.scalars.len();
        for bits in scalars {
            self.scalars.push(bits);
            key = digest((key, bits));
        }
        self.stream = launch.stream;
        self.entries.push(Entry { id: launch.id, config, key: key as u32, scalars: start });
        self.order_digest = digest((self.order_digest, key));
        self.content_digest = self.content_digest.wrapping_add(digest((key, config)));
    }

    pub fn scalars(&self, at: usize) -> &[u64] {
        let end = self.entries.get(at + 1).map_or(self.scalars.len(), |next| next.scalars);
        &self.scalars[self.entries[at].scalars..end]
    }
}

/// A thread and a stream.
pub type SequenceKey = (u32, u32);

pub fn key_of(launch: &Launch<'_>) -> SequenceKey {
    (launch.tid, launch.stream)
}

/// A value for each sequence, in order of first use.
#[derive(Debug, Default)]
pub struct PerSequence<T> {
    values: Vec<(SequenceKey, T)>,
    indices: HashMap<SequenceKey, usize>,
    last: usize,
}

impl<T: Default> PerSequence<T> {
    #[inline]
    pub fn of(&mut self, launch: &Launch<'_>) -> &mut T {
        let key = key_of(launch);
        if self.values.get(self.last).is_none_or(|(last, _)| *last != key) {
            self.last = *self.indices.entry(key).or_insert_with(|| {
                self.values.push((key, T::default()));
                self.values.len() - 1
            });
        }
        &mut self.values[self.last].1
    }

    pub fn into_vec(self) -> Vec<(SequenceKey, T)> {
        self.values
    }
}
