//! The containers that the shim keeps its state in.

use std::marker::PhantomData;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

pub type Map<K, V> = foldhash::HashMap<K, V>;
pub type Set<T> = foldhash::HashSet<T>;
pub type SharedMap<K, V> = dashmap::DashMap<K, V, foldhash::fast::RandomState>;

/// The default shard count would cost a scan of the cgroup files, and these maps are off the hot path.
pub fn shared_map<K: Eq + std::hash::Hash, V>() -> SharedMap<K, V> {
    SharedMap::with_hasher_and_shard_amount(Default::default(), 16)
}

/// The shim's state is never dropped, since hooks run until the process is gone.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A reference to a leaked value, or none. It takes no lock, so a forked child can replace it.
pub struct Leaked<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> Leaked<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(null_mut()), PhantomData)
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or came from a `&'static T`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, value: Option<&'static T>) {
        self.0.store(value.map_or(null_mut(), |value| from_ref(value).cast_mut()), Release);
    }

    /// The loser of a race leaks the value that it made.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| {
            let own = leak(make());
            let _ = self.0.compare_exchange(null_mut(), from_ref(own).cast_mut(), AcqRel, Acquire);
            self.get().unwrap_or(own)
        })
    }
}
