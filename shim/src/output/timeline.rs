//! What places an event in its process: the clock, and the launch ids.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudatrace_trace::event::{Body, LaunchId, Loss, LossKind, Note};

use crate::sys::clock::Clock;

/// A counter that every launch writes, alone in its cache lines.
#[repr(align(128))]
struct Hot(AtomicU64);

/// What a signal handler did while the shim was at work on its thread, where nothing can be written.
#[derive(Clone, Copy)]
pub enum Interrupted {
    Launch,
    Replay,
    Nccl,
}

pub struct Timeline {
    pub clock: Clock,
    next_id: Hot,
    /// By [`Interrupted`], those that no `loss` has told of yet.
    interrupted: [AtomicU64; 3],
}

impl Timeline {
    pub fn start() -> Self {
        Self { clock: Clock::start(), next_id: Hot(AtomicU64::new(1)), interrupted: Default::default() }
    }

    /// Takes `count` ids, and returns the first.
    #[inline(always)]
    pub fn take_ids(&self, count: u64) -> LaunchId {
        self.next_id.0.fetch_add(count, Relaxed)
    }

    #[inline]
    pub fn next_id(&self) -> LaunchId {
        self.next_id.0.load(Relaxed)
    }

    /// A note of this moment that belongs to no call.
    pub fn note(&self, body: Body) -> Note {
        Note { time_ns: self.clock.now_ns(), next_id: self.next_id(), ..Note::bare(body) }
    }

    pub fn count_interrupted(&self, what: Interrupted) {
        self.interrupted[what as usize].fetch_add(1, Relaxed);
    }

    pub fn interrupted_count(&self) -> u64 {
        self.interrupted.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// The losses that are due for what has been counted.
    pub fn take_interrupted(&self) -> impl Iterator<Item = Loss> {
        [Interrupted::Launch, Interrupted::Replay, Interrupted::Nccl].into_iter().filter_map(|what| {
            let (count, did) = match (what, self.interrupted[what as usize].swap(0, Relaxed)) {
                (_, 0) => return None,
                (Interrupted::Launch, launches) => (Some(launches), "launched kernels"),
                // The graph could not be looked up, so its kernels could not be counted.
                (Interrupted::Replay, _) => (None, "replayed a graph"),
                (Interrupted::Nccl, _) => (None, "called NCCL"),
            };
            let reason = format!("a signal handler {did} while another call was being recorded");
            Some(Loss { kind: LossKind::Unrecorded, count, reason })
        })
    }
}
