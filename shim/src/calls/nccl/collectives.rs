//! Collectives, sends and receives. Each is recorded when NCCL takes it up: at its call, or at the end of its group.

use cudatrace_image::abi::nccl::reduction;
use cudatrace_trace::event::{Body, Collective, ElementType, LaunchId, LaunchSet, Operation, Reduction};

use super::observe::{Outcome, join_group, observe};
use crate::calls::call::{Arg, Call, Status};
use crate::calls::observe::site_of;
use crate::knowledge::StreamHandle;
use crate::knowledge::nccl::{CapturedCall, Communicator};
use crate::session::{QueuedCall, ThreadState};
use crate::sys::Map;

/// A thread's lanes hold only so many pending records. The calls before those are written without their launches.
const MOST_PENDING: usize = 4096;

#[inline(never)]
pub fn handle(call: &Call, operation: Operation, count: Arg) -> Status {
    let before = |thread: &mut ThreadState| {
        queue(thread, call, operation, count);
        if thread.os_thread.nccl.depth == 0 {
            begin_queued(thread);
        }
    };
    observe(call, before, |thread, (), outcome| {
        if thread.os_thread.nccl.depth == 0 {
            end_queued(thread, outcome, outcome.code);
        } else if let Some(refused) = thread.os_thread.nccl.queued.pop_if(|_| outcome.code != 0) {
            thread.writer.get().write_now(Some((&refused.site, outcome.code)), Body::Collective(refused.collective));
        }
    })
}

#[inline(always)]
fn queue(thread: &mut ThreadState, call: &Call, operation: Operation, count: Arg) {
    let reduction = count + 2;
    let target = reduction + usize::from(operation.reduces());
    let handle = target + usize::from(operation.has_root() || operation.has_peer());
    let (recent, stream) = (&mut thread.os_thread.nccl.recent, call.stream(handle + 1));
    let communicator = thread.cuda.nccl.communicators.in_use(recent, call.word(handle), call.real());
    let (rank, ranks) = communicator.place();
    let collective = Collective {
        operation,
        communicator: communicator.id,
        rank,
        ranks,
        count: call.u64(count),
        dtype: ElementType::of_number(call.u32(count + 1)),
        reduction: operation.reduces().then(|| Reduction::of_number(call.u32(reduction).min(reduction::BUILT_IN))),
        root: operation.has_root().then(|| call.u32(target).cast_signed()),
        peer: operation.has_peer().then(|| call.u32(target).cast_signed()),
        stream: number_of(thread, stream),
        captured: thread.cuda.streams.is_capturing(stream),
        group: join_group(thread),
        ..Collective::default()
    };
    let site = site_of(thread, call);
    thread.os_thread.nccl.queued.push(QueuedCall { site, collective, communicator, record: None });
}

#[inline(always)]
fn number_of(thread: &mut ThreadState, stream: StreamHandle) -> u32 {
    let key = (stream, stream.deciding_context(thread.cuda.driver), thread.cached_in);
    if thread.os_thread.nccl.last_stream.0 != key {
        thread.os_thread.nccl.last_stream = (key, thread.stream(stream).number);
    }
    thread.os_thread.nccl.last_stream.1
}

/// Numbers and records the queued calls, just before NCCL takes them up.
#[inline]
pub(super) fn begin_queued(thread: &mut ThreadState) {
    let (queued, writer) = (&mut thread.os_thread.nccl.queued, thread.writer.get());
    let (too_many, mut captured) = (queued.len().saturating_sub(MOST_PENDING), Vec::new());
    for (at, QueuedCall { site, collective, communicator, record }) in queued.iter_mut().enumerate() {
        // A captured call gets a number at each replay.
        if collective.captured {
            captured.push(CapturedCall {
                collective: *collective,
                communicator,
                annotations: site.annotations.clone(),
            });
        } else {
            communicator.number(collective);
        }
        if at < too_many {
            writer.write_now(Some((site, 0)), Body::Collective(*collective));
        } else {
            *record = Some(writer.begin_collective(site, collective));
        }
    }
    if !captured.is_empty() {
        thread.cuda.nccl.captures.expect(captured);
    }
}

/// `outcome` is that of the call that took them up, and `status` that of their own.
#[inline]
pub(super) fn end_queued(thread: &mut ThreadState, outcome: Outcome, status: i32) {
    let (nccl, writer) = (&mut thread.os_thread.nccl, thread.writer.get());
    let all: LaunchSet = nccl.launches().iter().map(|(id, _)| *id).collect();
    let shares = (nccl.launches().len() > 1).then(|| share_out(nccl.launches(), &nccl.queued));
    for QueuedCall { site, collective, communicator, record } in &mut nccl.queued {
        let own = shares.as_ref().and_then(|shares| shares.get(&communicator.key()));
        (collective.launches, collective.in_progress) = (own.copied().unwrap_or(all), outcome.is_in_progress);
        if outcome.code != 0 {
            communicator.take_back(collective);
        }
        if collective.captured && !outcome.is_in_progress {
            thread.cuda.nccl.captures.stop_expecting(communicator);
        }
        if let Some(record) = record {
            writer.end_collective(record, site, collective, status);
        }
    }
    nccl.queued.clear();
}

/// A communicator's calls are launched together, on one of the streams that they name.
#[cold]
fn share_out(launches: &[(LaunchId, u32)], calls: &[QueuedCall]) -> Map<*const Communicator, LaunchSet> {
    let mut shares = Map::<_, LaunchSet>::default();
    for &(id, stream) in launches {
        for call in calls.iter().filter(|call| call.collective.stream == stream) {
            shares.entry(call.communicator.key()).or_default().insert(id);
        }
    }
    shares
}
