//! A source of times, which the first thread to use the driver starts.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::time::Duration;

use crate::sys;
use crate::sys::guard::without_cancellation;

pub struct Started<T> {
    is_starting: AtomicBool,
    value: OnceLock<T>,
}

impl<T> Default for Started<T> {
    fn default() -> Self {
        Self { is_starting: AtomicBool::new(false), value: OnceLock::new() }
    }
}

impl<T> Started<T> {
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// `None` for every caller but the first.
    pub fn start(&self, make: impl FnOnce() -> T) -> Option<&T> {
        if self.is_starting.swap(true, AcqRel) {
            // Starting loads a library, and this thread may be holding the loader's lock.
            sys::wait_until(Duration::from_secs(5), || self.get().is_some());
            return None;
        }
        Some(self.value.get_or_init(|| without_cancellation(make)))
    }
}
