//! The warm launch: one that this thread has made before, and that needs nothing but its record.
//!
//! Unless a mode's hook does, it takes no lock, allocates nothing and makes no system call. Anything unusual
//! sends the launch down the general path, which writes the same record.

use cudatrace_trace::event::LaunchId;

use super::form::LaunchForm;
use crate::calls::call::{Call, Status};
use crate::calls::nesting::{Enclosing, Likeness};
use crate::modes::Event;
use crate::output::WarmRecord;
use crate::session::{self, LaunchKey, ThreadState};
use crate::sys::fork::Epoch;
use crate::sys::guard::keeping_errno;

/// It gives up before the real call, with the id that the launch has taken, if any.
#[inline(always)]
pub fn launch<const COPY: usize>(
    call: &Call,
    form: LaunchForm,
    likeness: Likeness,
) -> Result<Status, Option<LaunchId>> {
    let mut id = None;
    let begun = keeping_errno(|| session::if_ready(|thread| Some((thread.epoch, begin(thread, call, form, &mut id)?))));
    let (epoch, record) = begun.ok_or(id)?;
    let status = Enclosing::new(call, likeness).forward(call);
    let end = |thread: &mut ThreadState| {
        thread.writer.warm()?.end_launch(&record, thread.launches.expected().map_or(0, |next| next.args_len))
    };
    if !status.is_ok() || session::if_ready(end).is_none() {
        end_slowly(epoch, record, status);
    }
    Ok(status)
}

/// `taken` gets the id of a launch that it gives up on, since a nested result would go through memory.
#[inline(always)]
fn begin(thread: &mut ThreadState, call: &Call, form: LaunchForm, taken: &mut Option<LaunchId>) -> Option<WarmRecord> {
    let mut writer = thread.writer.warm()?;
    // First, since the processor finishes all earlier work before it reads the counter.
    let ticks = writer.ticks();
    let request = &form.read(call)?;
    let key = LaunchKey::new(call.api(), request, request.stream.deciding_context(thread.cuda.driver), false);
    let cached = thread.launches.find(&key)?;
    let hooks = cached.warm_hooks.as_deref()?;
    if !writer.has_room(cached.args_len)
        || thread.cuda.streams.is_any_capturing()
        || !hooks.iter().all(|hook| hook.admits())
    {
        return None;
    }
    let record = writer.begin_launch(
        &mut cached.stored,
        ticks,
        cached.args_len,
        #[inline(always)]
        // SAFETY: the parameters are those of the key's function.
        |room| unsafe { request.arguments.pack(&cached.params, room) },
    );
    let record = record.map_err(|id| *taken = Some(id)).ok()?;
    hooks.iter().for_each(|hook| hook.begin(record.id));
    thread.os_thread.nccl.add_launch(record.id, || cached.launch.record.stream);
    thread.launches.prefetch();
    Some(record)
}

/// The launch failed, or much has happened on this thread during it.
#[cold]
fn end_slowly(epoch: Epoch, record: WarmRecord, status: Status) {
    session::resume(epoch, |thread| {
        thread.writer.end_warm_launch(record, status.code());
        if !status.is_ok() {
            thread.modes.notify(Event::WarmLaunchFailed(record.id));
        }
    });
}
