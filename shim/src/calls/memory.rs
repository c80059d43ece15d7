//! Allocations and frees.

use std::sync::atomic::Ordering::Relaxed;

use cudatrace_trace::event::{Alloc, Body, Free, Memory};

use super::{noted, record_failure};
use crate::cuda::StreamHandle;
use crate::cuda::driver::ask;
use crate::hook::{AllocForm, Arg, Call, Status, observe};
use crate::output::Began;
use crate::thread::Thread;

pub fn alloc(call: &Call, memory: Memory, form: AllocForm) -> Status {
    let begin = |thread: &mut Thread| {
        let session = thread.session;
        let stream = match form {
            // In a capture it becomes a graph's node, and is recorded when that graph is instantiated.
            AllocForm::Sized { stream: Some(stream) } => Some(uncaptured(thread, call, stream)?),
            _ => None,
        };
        let bytes = match form {
            AllocForm::Sized { .. } | AllocForm::Existing => call.word(1) as u64,
            AllocForm::Pitched => (call.word(2) as u64).saturating_mul(call.word(3) as u64),
            AllocForm::Found { .. } | AllocForm::Unsized => 0,
        };
        let device = session.cuda.devices.of(session, session.cuda.current_context()).map(|device| device.number);
        let alloc = Alloc { address: 0, bytes, memory, device, stream, name: None, context: None };
        Some((thread.pen.begin(call.id, &Body::Alloc(alloc.clone())), alloc, session.calls.frees.load(Relaxed)))
    };
    observe(call, begin, |thread, begun, status| {
        let Some((mut began, mut alloc, frees)) = begun else {
            return record_failure(thread, call, status, Default::default);
        };
        let ended = thread.pen.now();
        if let AllocForm::Found { name: Some(name) } = form {
            alloc.name = call.pointer(name).text();
        }
        if status.is_ok() {
            locate(thread, call, form, &mut alloc);
        }
        // Another thread may have freed this very address meanwhile, and that must come first.
        if thread.session.calls.frees.load(Relaxed) != frees {
            began = Began { open: began.open, ..ended };
        }
        let is_live = alloc.address != 0;
        let body = Body::Alloc(alloc);
        if is_live {
            thread.pen.keep_open(began, Some(call.id), &body);
        }
        thread.pen.write_between(began, ended, Some((call.id, status)), body);
    })
}

fn locate(thread: &Thread, call: &Call, form: AllocForm, alloc: &mut Alloc) {
    alloc.address = if matches!(form, AllocForm::Existing) { call.word(0) } else { call.output(0) } as u64;
    let ask_size =
        || ask(|bytes| thread.session.cuda.driver().ok_or(-1)?.call.address_range(&mut 0, bytes, alloc.address));
    alloc.bytes = match form {
        AllocForm::Sized { .. } | AllocForm::Existing => alloc.bytes,
        AllocForm::Pitched => (call.output(1) as u64).saturating_mul(call.word(3) as u64),
        AllocForm::Found { .. } if !call.pointer(1).is_null() => call.output(1) as u64,
        AllocForm::Found { .. } | AllocForm::Unsized => ask_size().unwrap_or(0),
    };
}

pub fn free(call: &Call, bytes: Option<Arg>, stream: Option<Arg>) -> Status {
    noted(call, |thread| {
        // Freeing null is how many programs wake the runtime.
        let address = Some(call.word(0) as u64).filter(|&address| address != 0)?;
        let stream = stream.map_or(Some(None), |stream| uncaptured(thread, call, stream).map(Some))?;
        let body = Body::Free(Free { address, bytes: bytes.map(|bytes| call.word(bytes) as u64), stream });
        thread.session.calls.frees.fetch_add(1, Relaxed);
        thread.pen.close(&body);
        Some(body)
    })
}

/// The number of the call's stream, unless that is being captured and the call does nothing yet.
pub fn uncaptured(thread: &mut Thread, call: &Call, stream: Arg) -> Option<u32> {
    let (session, handle) = (thread.session, StreamHandle::new(call, call.word(stream)));
    (!session.cuda.streams.is_capturing(session, handle)).then(|| thread.stream(handle).number)
}
