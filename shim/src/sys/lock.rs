//! Waiting for other threads.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use super::guard::{leave_if_orphaned, without_cancellation};
use super::signals;

/// A panic has already stopped tracing by the time that it poisons a lock.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    try_lock(mutex).unwrap_or_else(|| lock_contended(mutex))
}

#[inline]
fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// If a signal handler forked during the wait, its child would go on waiting for a thread that it lacks.
#[cold]
fn lock_contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    const SPINS: usize = 64;
    for _ in 0..SPINS {
        std::hint::spin_loop();
        if let Some(guard) = try_lock(mutex) {
            return guard;
        }
    }
    signals::held_back(|| {
        leave_if_orphaned();
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    })
}

/// Waits for another thread, but not for ever: it may be waiting for the program, and so for us.
pub fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !done() {
        if began.elapsed() > patience {
            return false;
        }
        without_cancellation(|| std::thread::sleep(Duration::from_micros(100)));
    }
    true
}
