//! The calls with which a process starts to use CUDA, and at which it may fail to.
//!
//! Many processes only ask whether there is a GPU, so a start that succeeds opens no trace and starts no mode.

use std::sync::atomic::Ordering::Relaxed;

use cudatrace_image::abi::cuda::result;
use cudatrace_trace::settings::Milestone;

use super::call::{Call, Status};
use super::nesting::{Enclosing, Likeness};
use super::observe::record_failure;
use crate::{milestone, session};

/// `cuInit`.
pub fn init(call: &Call) -> Status {
    let likeness = Likeness::of_call(call);
    if let Some(outer) = Enclosing::continued_by(call, likeness) {
        return outer.pass_down(call);
    }
    let status = Enclosing::new(call, likeness).forward(call);
    session::with_thread(|thread| {
        milestone::reach(Milestone::Driver);
        thread.cuda.is_initialised.fetch_or(status.is_ok(), Relaxed);
        record_failure(thread, call, status, Default::default);
    });
    status
}

#[inline(always)]
pub fn watch_after_fork(call: &Call) -> Status {
    let status = call.forward();
    if status.code() == result::NOT_INITIALIZED {
        record_if_forked(call.copy(), status);
    }
    status
}

/// Before `cuInit` the same answer is only a library's way to ask whether CUDA is in use.
#[cold]
fn record_if_forked(call: Call, status: Status) {
    session::with_thread(|thread| {
        if thread.cuda.ancestry.cuda_parent.is_some() && !thread.cuda.has_failed_after_fork.swap(true, Relaxed) {
            record_failure(thread, &call, status, Default::default);
        }
    });
}
