//! The launches of one thread on one stream, as much of each as is compared.

use cudatrace_trace::event::{Launch, LaunchId};
use foldhash::HashMap;

use super::catalog::ConfigId;
use super::digest::digest;
use super::origin::OriginId;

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
    /// Up to the last launch that has one, so that a trace without any pays nothing.
    origins: Vec<OriginId>,
    /// Under `--structs`: each launch's opaque arguments, end to end, and where each launch's end.
    opaque_bytes: Vec<u8>,
    opaque_ends: Vec<usize>,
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

    /// Gives the last launch its origin.
    pub fn set_origin(&mut self, origin: OriginId) {
        self.origins.resize(self.entries.len() - 1, 0);
        self.origins.push(origin);
    }

    /// Has `copy` append the opaque arguments of the last launch. Call it for every launch or for none.
    pub fn push_opaques(&mut self, copy: impl FnOnce(&mut Vec<u8>)) {
        copy(&mut self.opaque_bytes);
        self.opaque_ends.push(self.opaque_bytes.len());
    }
}

/// A launch, by its sequence.
#[derive(Clone, Copy)]
pub struct LaunchRef<'a> {
    pub sequence: &'a Sequence,
    pub at: usize,
}

impl<'a> LaunchRef<'a> {
    pub fn entry(self) -> &'a Entry {
        &self.sequence.entries[self.at]
    }

    pub fn scalars(self) -> &'a [u64] {
        let Sequence { entries, scalars, .. } = self.sequence;
        &scalars[self.entry().scalars..entries.get(self.at + 1).map_or(scalars.len(), |next| next.scalars)]
    }

    pub fn origin(self) -> OriginId {
        self.sequence.origins.get(self.at).copied().unwrap_or(0)
    }

    /// Empty unless they were kept.
    pub fn opaques(self) -> &'a [u8] {
        let Sequence { opaque_bytes, opaque_ends, .. } = self.sequence;
        let Some(&end) = opaque_ends.get(self.at) else { return &[] };
        &opaque_bytes[self.at.checked_sub(1).map_or(0, |before| opaque_ends[before])..end]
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
