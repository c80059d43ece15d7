//! Shares work on a file's chunks among the processor's cores.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

/// Memory's bandwidth is used up by about this many.
pub(crate) const MOST_THREADS: usize = 8;

/// What `work` makes of each item, in their order. Each thread lends it a buffer of its own.
pub(crate) fn map<T: Sync, R: Send + Sync>(
    items: &[T],
    useful_threads: usize,
    work: impl Fn(&T, &mut Vec<u8>) -> R + Sync,
) -> Vec<R> {
    let (results, next) = (Vec::from_iter(items.iter().map(|_| OnceLock::new())), AtomicUsize::new(0));
    let take_items = || {
        let mut buffer = Vec::new();
        let places = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for at in places.take_while(|&at| at < items.len()) {
            results[at].get_or_init(|| work(&items[at], &mut buffer));
        }
    };
    let threads = match useful_threads.min(MOST_THREADS) {
        0 | 1 => 1,
        useful => thread::available_parallelism().map_or(1, usize::from).min(useful),
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If one cannot be started, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, take_items);
        }
        take_items();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
