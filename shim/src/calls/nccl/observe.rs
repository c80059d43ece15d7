//! Runs the shim's work on either side of one of NCCL's calls, and notes the launches between.

use cudatrace_image::abi::nccl::result;
use cudatrace_trace::event::{Body, Edge, Group, LaunchId};

use crate::calls::call::{Call, Status};
use crate::modes::PreparedLaunch;
use crate::output::Interrupted;
use crate::session::{self, ThreadState};

/// What one of NCCL's calls returned.
#[derive(Clone, Copy)]
pub struct Outcome {
    /// 0 too where it is in progress, which is no failure.
    pub code: i32,
    pub is_in_progress: bool,
}

#[inline(always)]
pub fn observe<S>(
    call: &Call,
    before: impl FnOnce(&mut ThreadState) -> S,
    after: impl FnOnce(&mut ThreadState, S, Outcome),
) -> Status {
    let begun = session::with_thread(|thread| {
        thread.os_thread.nccl.enter(call.stack_address()).then(|| (thread.epoch, before(thread)))
    });
    if begun.is_none() {
        session::count_interrupted(Interrupted::Nccl);
    }
    let status = call.forward();
    if let Some((epoch, state)) = begun.flatten() {
        let is_in_progress = status.code() == result::IN_PROGRESS;
        session::resume(epoch, |thread| {
            thread.os_thread.nccl.leave();
            after(thread, state, Outcome { code: if is_in_progress { 0 } else { status.code() }, is_in_progress });
        });
    }
    status
}

/// The number of the thread's open group, for a call that is about to join it.
#[inline]
pub fn join_group(thread: &mut ThreadState) -> Option<u32> {
    if thread.os_thread.nccl.depth > 0 && thread.os_thread.nccl.group.is_none() {
        let group = thread.cuda.nccl.groups.fetch_add(1, std::sync::atomic::Ordering::Relaxed).wrapping_add(1);
        thread.writer.get().write_now(None, Body::Group(Group { group, edge: Edge::Start }));
        thread.os_thread.nccl.group = Some(group);
    }
    thread.os_thread.nccl.group
}

/// Takes a launch that was accepted on the general path.
pub fn add_launch(thread: &mut ThreadState, id: LaunchId, launch: &PreparedLaunch) {
    let (nccl, captures) = (&mut thread.os_thread.nccl, &thread.cuda.nccl.captures);
    let is_nccls = || launch.kernel.kernel.facts.symbol.as_ref().is_some_and(|symbol| symbol.contains("nccl"));
    if launch.record.captured && captures.has_any() && (nccl.is_inside() || is_nccls()) {
        let previous = nccl.launches().last().filter(|_| nccl.is_inside());
        captures.add_launch(id, launch.record.stream, previous.map(|(id, _)| *id));
    }
    nccl.add_launch(id, || launch.record.stream);
}
