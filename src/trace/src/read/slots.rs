//! The launch shapes that a chunk has defined, by their numbers.

use std::sync::Arc;

use crate::event::Shape;

#[derive(Debug)]
pub(super) struct Slot {
    pub number: u16,
    pub shape: Shape,
    pub api: Arc<str>,
    pub stream: u32,
    pub device: Option<u32>,
    pub captured: bool,
    /// The arguments' length, if they are stored.
    pub args_len: Option<usize>,
}

/// A chunk uses a few numbers out of many, so only a small table is as long as the largest.
#[derive(Debug, Default)]
pub(super) struct Slots {
    defined: Vec<Slot>,
    /// By number, the place in `defined`. A stale entry leads to a slot with another number.
    places: Vec<u16>,
}

impl Slots {
    #[inline]
    pub fn get(&self, number: u16) -> Option<&Slot> {
        let place = *self.places.get(usize::from(number))?;
        self.defined.get(usize::from(place)).filter(|slot| slot.number == number)
    }

    pub fn insert(&mut self, slot: Slot) {
        let number = usize::from(slot.number);
        if self.get(slot.number).is_some() {
            self.defined[usize::from(self.places[number])] = slot;
        } else {
            self.places.resize(self.places.len().max(number + 1), 0);
            // There are no more slots than numbers.
            self.places[number] = self.defined.len() as u16;
            self.defined.push(slot);
        }
    }

    pub fn clear(&mut self) {
        self.defined.clear();
    }
}
