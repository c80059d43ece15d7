//! Allocations and frees.

use std::sync::atomic::Ordering::Relaxed;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::pointer_attribute;
use cudatrace_trace::event::{Alloc, Body, Free, Memory};

use super::call::{Arg, Call, Status};
use super::observe::{observe, record_call, record_failure, site_of, uncaptured_stream};
use crate::modes::MemoryChange;
use crate::session::ThreadState;

/// The address is written through the first argument, unless a form says otherwise.
#[derive(Clone, Copy, Debug)]
pub enum AllocForm {
    /// The size comes second.
    Sized { stream: Option<Arg> },
    /// The same, from a pool that can be on any device.
    FromPool { stream: Arg },
    /// The pitch is written through the second argument.
    Pitched,
    /// The address and size are the first two arguments.
    Existing,
    /// The size is written through the second argument.
    Found { name: Option<Arg> },
    /// The driver is asked for the size.
    Unsized,
}

pub fn alloc(call: &Call, memory: Memory, form: AllocForm) -> Status {
    let begin = |thread: &mut ThreadState| {
        let stream = match form {
            AllocForm::Sized { stream } => stream,
            AllocForm::FromPool { stream } => Some(stream),
            _ => None,
        };
        let stream = match stream.map(|stream| call.stream(stream)) {
            // In a capture it becomes a graph's node, and is recorded when that graph is instantiated.
            Some(handle) if thread.cuda.streams.is_capturing(handle) => return None,
            handle => handle.map(|handle| thread.stream(handle)),
        };
        let bytes = match form {
            AllocForm::Sized { .. } | AllocForm::FromPool { .. } | AllocForm::Existing => call.u64(1),
            AllocForm::Pitched => call.u64(2).saturating_mul(call.u64(3)),
            AllocForm::Found { .. } | AllocForm::Unsized => 0,
        };
        let device = stream.as_ref().map_or_else(|| thread.cuda.devices.current(), |stream| stream.device);
        let dies_with_context = matches!(memory, Memory::Device | Memory::Pitched | Memory::Managed | Memory::Pinned);
        let alloc = Alloc {
            bytes,
            memory,
            device: device.map(|device| device.number),
            context: device.filter(|_| dies_with_context).map(|device| device.context),
            stream: stream.map(|stream| stream.number),
            ..Alloc::default()
        };
        let site = site_of(thread, call);
        let pending = thread.writer.get().begin_call(&site, &Body::Alloc(alloc.clone()));
        Some((pending, site, alloc, thread.cuda.frees.load(Relaxed)))
    };
    observe(call, begin, |thread, begun, status| {
        let Some((pending, site, mut alloc, frees)) = begun else {
            return record_failure(thread, call, status, Default::default);
        };
        let ended = thread.writer.get().now();
        if let AllocForm::Found { name: Some(name) } = form {
            // SAFETY: that argument is the variable's name.
            alloc.name = unsafe { call.text(name) };
        }
        if status.is_ok() {
            locate(thread, call, form, &mut alloc);
            thread.modes.change_memory(MemoryChange::Allocated(&alloc));
        }
        // Another thread may have freed this very address meanwhile, and that must come first.
        let began = if thread.cuda.frees.load(Relaxed) == frees { pending.began } else { ended };
        thread.writer.get().withdraw(pending);
        thread.writer.get().write(began, ended, Some((&site, status.code())), Body::Alloc(alloc));
    })
}

fn locate(thread: &ThreadState, call: &Call, form: AllocForm, alloc: &mut Alloc) {
    // SAFETY: it is used only for the arguments that the form says are written through.
    let output = |index| unsafe { call.output(index) } as u64;
    alloc.address = if matches!(form, AllocForm::Existing) { call.u64(0) } else { output(0) };
    let ask_size = || ask(|bytes| thread.cuda.driver.get().ok_or(-1)?.call.address_range(&mut 0, bytes, alloc.address));
    alloc.bytes = match form {
        AllocForm::Sized { .. } | AllocForm::FromPool { .. } | AllocForm::Existing => alloc.bytes,
        AllocForm::Pitched => output(1).saturating_mul(call.u64(3)),
        AllocForm::Found { .. } if call.word(1) != 0 => output(1),
        AllocForm::Found { .. } | AllocForm::Unsized => ask_size().unwrap_or(0),
    };
    if let (AllocForm::FromPool { .. }, Some(driver)) = (form, thread.cuda.driver.get()) {
        // A pool of host memory is on a negative device.
        let asked = driver.pointer_attribute(pointer_attribute::DEVICE, alloc.address);
        alloc.device = asked.filter(|&device| device.cast_signed() >= 0).or(alloc.device);
    }
}

/// The address comes first.
pub fn free(call: &Call, bytes: Option<Arg>, stream: Option<Arg>) -> Status {
    record_call(call, |thread| {
        // Freeing null is how many programs wake the runtime.
        let address = Some(call.u64(0)).filter(|&address| address != 0)?;
        let stream = match stream {
            Some(stream) => Some(uncaptured_stream(thread, call, stream)?),
            None => None,
        };
        thread.cuda.frees.fetch_add(1, Relaxed);
        let free = Free { address, bytes: bytes.map(|bytes| call.u64(bytes)), stream, tensor: false };
        thread.modes.change_memory(MemoryChange::Freeing(&free));
        Some(Body::Free(free))
    })
}
