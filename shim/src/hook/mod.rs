//! The one wrapper that every hooked call goes through, and the table that says what to do with each.

mod action;
mod entry;
mod observe;
mod table;
pub mod thunks;

pub use action::*;
pub use entry::{Call, Status};
pub use observe::{Enclosing, observe};
pub use table::{HOOKS, Hook, HookId};
