//! Kernel launches, in any form and to any output.
//!
//! The outermost hook writes the record before the real call, and its outcome after. Hooks below it
//! see the same launch pass, and add nothing unless they know more.

mod form;
mod general;
mod pipeline;
mod warm;

pub use form::LaunchForm;

use super::call::{Call, Status};
use super::nesting::{Enclosing, Likeness};

/// `COPY` only makes each caller's closures its own: `catch_unwind` is inlined only where it has one caller.
#[inline(always)]
pub fn handle<const COPY: usize>(call: &Call, form: LaunchForm) -> Status {
    let likeness = Likeness::of_launch(form.grid_x(call));
    if let Some(outer) = Enclosing::continued_by(call, likeness) {
        if outer.is_provisional() && call.function.is_driver() {
            general::refine(call.copy(), form, outer.frame);
        }
        return outer.pass_down(call);
    }
    warm::launch::<COPY>(call, form, likeness).unwrap_or_else(|id| general::launch(call.copy(), form, likeness, id))
}
