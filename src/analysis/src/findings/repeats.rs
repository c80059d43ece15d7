//! The launches that make one mistake, and so are one finding.

use cudatrace_trace::event::LaunchId;

use super::answer::MAX_LAUNCHES;
use crate::fmt::counted;

#[derive(Debug, Default)]
pub struct Repeats {
    /// The first few.
    pub ids: Vec<LaunchId>,
    pub count: u64,
    last_id: Option<LaunchId>,
}

impl Repeats {
    /// A launch that makes the mistake twice counts once.
    pub fn add(&mut self, id: LaunchId) {
        if self.last_id.replace(id) != Some(id) {
            self.count += 1;
            if self.ids.len() < MAX_LAUNCHES {
                self.ids.push(id);
            }
        }
    }

    /// The end of a sentence about the first.
    pub fn in_words(&self) -> String {
        match self.last_id {
            Some(last) if self.count > 1 => {
                format!("; likewise {}, up to #{last}", counted(self.count - 1, "later launch"))
            }
            _ => String::new(),
        }
    }
}
