//! Sums up what a trace lacks, across its readers.

use std::sync::{Arc, Mutex, PoisonError};

use crate::event::Loss;

/// The losses that readers of one process have met, one for each kind and reason.
#[derive(Clone, Debug, Default)]
pub(super) struct Losses {
    /// The most that any reader has counted, since each reads the same losses.
    shared: Arc<Mutex<Vec<Loss>>>,
    /// The sums of the reader that owns this copy.
    met: Vec<Loss>,
}

impl Losses {
    /// Beyond this many, a ruined file's losses tell nothing new.
    const MOST: usize = 256;

    /// Counts a loss that the reader has come to.
    pub fn add(&mut self, loss: &Loss) {
        if let Some(sum) = Self::merge(&mut self.met, loss, u64::saturating_add).cloned() {
            self.foresee([&sum]);
        }
    }

    /// Makes losses known before the reader comes to them, as it may never.
    pub fn foresee<'a>(&self, losses: impl IntoIterator<Item = &'a Loss>) {
        let mut sums = Vec::new();
        for loss in losses {
            Self::merge(&mut sums, loss, u64::saturating_add);
        }
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        for sum in &sums {
            Self::merge(&mut shared, sum, u64::max);
        }
    }

    pub fn all(&self) -> Vec<Loss> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn merge<'a>(all: &'a mut Vec<Loss>, loss: &Loss, combine: fn(u64, u64) -> u64) -> Option<&'a Loss> {
        let is_same = |known: &Loss| known.kind == loss.kind && known.reason == loss.reason;
        if let Some(at) = all.iter().position(is_same) {
            all[at].count = all[at].count.zip(loss.count).map(|(a, b)| combine(a, b));
            return all.get(at);
        }
        if all.len() >= Self::MOST && all.iter().any(|known| known.kind == loss.kind) {
            return None;
        }
        all.push(loss.clone());
        all.last()
    }
}
