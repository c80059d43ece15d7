//! Uses the operating system in ways that the traced program does not notice. It knows nothing of CUDA.

pub mod allocator;
mod attachments;
pub mod clock;
mod collections;
pub mod descriptor;
pub mod foreign;
pub mod fork;
pub mod guard;
mod lock;
pub mod mapping;
mod process;
pub mod signals;

pub use attachments::Attachments;
pub use collections::{Leaked, Map, Set, SharedMap, leak, shared_map};
pub use lock::{lock, wait_until};
pub use process::{after_destructors, at_exit, host_name, run_in_background, thread_id};
