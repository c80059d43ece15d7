//! What the text and JSON listings have in common.

use cudatrace_trace::event::Event;

/// Turns one process's picked events into lines.
pub trait Printer {
    fn print(&mut self, out: &mut String, event: Event<'_>);

    /// Is shown every event first, picked or not.
    fn observe(&mut self, _: Event<'_>) {}
}
