//! The shim's state: for the process, and for each thread.

mod launch_cache;
mod nccl_thread;
mod pending_launch;
mod process;
mod thread;
mod thread_state;

pub use launch_cache::{CachedLaunch, LaunchKey, Params, Provisional};
pub use nccl_thread::QueuedCall;
pub use pending_launch::{PackedArgs, PendingLaunch};
pub use process::{count_interrupted, existing, get};
pub use thread::{if_ready, resume, with_thread};
pub use thread_state::ThreadState;
