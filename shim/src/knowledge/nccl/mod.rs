//! NCCL's communicators, and the collectives that graphs hold.

mod captures;
mod communicator;
mod communicators;
mod replays;

use std::sync::atomic::AtomicU32;

pub use captures::CapturedCall;
pub use communicator::{Child, Communicator};
pub use communicators::{Recent, Unbound};
pub use replays::{GraphCalls, Replayed};

use crate::output::Trace;
use captures::Captures;
use communicators::Communicators;

pub struct Nccl {
    pub communicators: Communicators,
    pub captures: Captures,
    /// How many groups have been numbered.
    pub groups: AtomicU32,
}

impl Nccl {
    pub fn new(trace: &'static Trace) -> Self {
        Self { communicators: Communicators::new(trace), captures: Captures::default(), groups: AtomicU32::new(0) }
    }
}
