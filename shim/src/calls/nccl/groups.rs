//! Groups. NCCL only notes the calls inside one, and takes them all up when the outermost ends.

use cudatrace_trace::event::{Body, Edge, Group};

use super::observe::observe;
use super::{collectives, communicators};
use crate::calls::call::{Call, Status};
use crate::calls::observe::site_of;
use crate::output::{CallSite, PendingRecord};
use crate::session::ThreadState;

pub fn start(call: &Call) -> Status {
    observe(call, |_| (), |thread, (), outcome| thread.os_thread.nccl.depth += u32::from(outcome.code == 0))
}

pub fn end(call: &Call, simulates: bool) -> Status {
    observe(
        call,
        |thread| begin(thread, call, simulates),
        |thread, begun, outcome| match begun {
            Some((record, site, group)) => {
                collectives::end_queued(thread, outcome, 0);
                let unbound = std::mem::take(&mut thread.os_thread.nccl.unbound);
                unbound
                    .into_iter()
                    .filter(|_| outcome.code == 0)
                    .for_each(|it| communicators::bind(thread, it, outcome));
                thread.writer.get().end_call(record, &site, Body::Group(group), outcome.code);
            }
            None if outcome.code != 0 => {
                let site = site_of(thread, call);
                thread.writer.get().write_now(Some((&site, outcome.code)), Body::Error(Default::default()));
            }
            None => {}
        },
    )
}

/// `None` unless the group is the outermost, and holds a call.
fn begin(thread: &mut ThreadState, call: &Call, simulates: bool) -> Option<(PendingRecord, CallSite, Group)> {
    let nccl = &mut thread.os_thread.nccl;
    nccl.depth = nccl.depth.checked_sub(1)?;
    let group = Group { group: nccl.group.take_if(|_| nccl.depth == 0)?, edge: Edge::End };
    if simulates {
        nccl.queued.clear();
    }
    let site = site_of(thread, call);
    let record = thread.writer.get().begin_call(&site, &Body::Group(group));
    collectives::begin_queued(thread);
    Some((record, site, group))
}
