//! CUDA events: what a wait for each is a wait for.

use std::sync::Mutex;

use cudatrace_trace::event::Wait;

use crate::sys::{self, Map};

#[derive(Default)]
pub struct Events(Mutex<Map<usize, Wait>>);

impl Events {
    pub fn get(&self, event: usize) -> Option<Wait> {
        sys::lock(&self.0).get(&event).copied()
    }

    pub fn set(&self, event: usize, wait: Wait) {
        sys::lock(&self.0).insert(event, wait);
    }

    pub fn forget(&self, event: usize) {
        sys::lock(&self.0).remove(&event);
    }
}
