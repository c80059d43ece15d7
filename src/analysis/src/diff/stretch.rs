//! Some launches in memory, as much of each as is compared.

use cudatrace_trace::event::LaunchId;

use super::catalog::ConfigId;
use super::origin::OriginId;

/// One launch, but for what has no fixed size.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub id: LaunchId,
    pub config: ConfigId,
    /// A hash of its name, dimensions and scalars. Good for aligning, too short to prove equality.
    pub key: u32,
}

#[derive(Debug, Default)]
pub struct Stretch {
    pub entries: Vec<Entry>,
    scalars: Parts<u64>,
    /// Up to the last launch that has one, so that a trace without any pays nothing.
    origins: Vec<OriginId>,
    /// Under `--structs`: each launch's opaque arguments.
    opaques: Parts<u8>,
}

/// Each launch's items, end to end.
#[derive(Debug, Default)]
struct Parts<T> {
    items: Vec<T>,
    /// Up to the last launch that has any. No stretch is long enough to need more bits.
    ends: Vec<u32>,
}

impl<T: Copy> Parts<T> {
    #[inline]
    fn set(&mut self, at: usize, items: &[T]) {
        if !items.is_empty() {
            self.ends.resize(at, self.items.len() as u32);
            self.items.extend_from_slice(items);
            self.ends.push(self.items.len() as u32);
        }
    }

    #[inline]
    fn get(&self, at: usize) -> &[T] {
        let Some(&end) = self.ends.get(at) else { return &[] };
        &self.items[at.checked_sub(1).map_or(0, |before| self.ends[before]) as usize..end as usize]
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.items[..]) + size_of_val(&self.ends[..])
    }
}

impl Stretch {
    #[inline]
    pub fn push(&mut self, entry: Entry, scalars: &[u64], origin: OriginId, opaques: &[u8]) {
        let at = self.len();
        self.entries.push(entry);
        self.scalars.set(at, scalars);
        self.opaques.set(at, opaques);
        if origin != 0 {
            self.origins.resize(at, 0);
            self.origins.push(origin);
        }
    }

    /// Returns its place here.
    #[inline]
    pub fn push_copy(&mut self, launch: LaunchRef<'_>) -> usize {
        self.push(*launch.entry(), launch.scalars(), launch.origin(), launch.opaques());
        self.len() - 1
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// About how much memory it takes.
    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + self.scalars.bytes() + size_of_val(&self.origins[..]) + self.opaques.bytes()
    }

    pub fn launch(&self, at: usize) -> LaunchRef<'_> {
        LaunchRef { stretch: self, at }
    }

    pub fn launches(&self) -> impl Iterator<Item = LaunchRef<'_>> {
        (0..self.len()).map(|at| self.launch(at))
    }
}

/// A launch, by its stretch.
#[derive(Clone, Copy)]
pub struct LaunchRef<'a> {
    stretch: &'a Stretch,
    at: usize,
}

impl<'a> LaunchRef<'a> {
    pub fn entry(self) -> &'a Entry {
        &self.stretch.entries[self.at]
    }

    pub fn scalars(self) -> &'a [u64] {
        self.stretch.scalars.get(self.at)
    }

    pub fn origin(self) -> OriginId {
        self.stretch.origins.get(self.at).copied().unwrap_or(0)
    }

    /// Empty unless they were kept.
    pub fn opaques(self) -> &'a [u8] {
        self.stretch.opaques.get(self.at)
    }
}
