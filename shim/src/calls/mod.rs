//! What each kind of hooked call does besides being forwarded.

mod call;
pub mod copies;
pub mod events;
pub mod graphs;
pub mod launch;
pub mod legacy;
pub mod lifetime;
pub mod memory;
pub mod modules;
pub mod nccl;
mod nesting;
mod observe;
pub mod ranges;
pub mod register;
mod replay;
pub mod start;
pub mod torch;
pub mod waits;

pub use call::{Arg, Call, HookedFunction, Status};
pub use observe::{after_success, observe};
