//! PyTorch's loss scaling, which lets gradients overflow on purpose and then skips the step.

use std::rc::Rc;

use super::outbreak::{Outbreak, Summary};

/// A step with more than this many has overflowed all over, and the rest tell nothing new.
const MOST_PENDING: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Scaler {
    /// The outbreaks in this step's gradients.
    pending: Vec<Rc<Outbreak>>,
    is_in_use: bool,
    /// This step's check has been given NaN or Inf.
    has_found: bool,
}

impl Scaler {
    pub fn add(&mut self, outbreak: &Rc<Outbreak>) {
        // Clipping makes NaN of the gradients' Inf.
        if self.has_found || outbreak.is_in_gradients() {
            self.hold(outbreak);
        }
    }

    pub fn hold(&mut self, outbreak: &Rc<Outbreak>) {
        if self.pending.len() < MOST_PENDING {
            self.pending.push(outbreak.clone());
        } else if self.is_in_use {
            outbreak.fate.is_skipped.set(true);
        }
    }

    pub fn check(&mut self, has_found: bool) {
        (self.is_in_use, self.has_found) = (true, self.has_found || has_found);
    }

    pub fn end_step(&mut self, summary: &mut Summary) {
        let is_skipped = std::mem::take(&mut self.has_found);
        self.pending.drain(..).filter(|_| is_skipped).for_each(|it| it.fate.is_skipped.set(true));
        summary.steps += 1;
        summary.skipped += u64::from(is_skipped);
        summary.skipped_at_end = if is_skipped { summary.skipped_at_end + 1 } else { 0 };
    }

    /// The trace can end before the step does.
    pub fn finish(self) {
        self.pending.iter().filter(|_| self.is_in_use).for_each(|it| it.fate.is_skipped.set(true));
    }
}
