//! Ranges, from NVTX and from `cudaProfilerStart` and `Stop`.

use std::sync::Arc;

use cudatrace_image::abi::nvtx::{EventAttributes, EventAttributesHead, message_type};
use cudatrace_trace::event::{Body, Edge, Range};

use super::call::{Arg, Call, Status};
use crate::knowledge::ranges::{register_string, registered_string};
use crate::session::{self, ThreadState};
use crate::sys::{self, foreign};

/// Labels are cut to this many characters.
const MAX_LABEL_LEN: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub enum NvtxStep {
    Push(NvtxLabel),
    /// Its label is somewhere in a payload, so only its place on the domain's stack is kept.
    PushPayload,
    Pop {
        has_domain: bool,
    },
    Start(NvtxLabel),
    End(Arg),
    /// A domain too is a handle for a string.
    RegisterString {
        string: Arg,
        wide: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum NvtxLabel {
    Narrow,
    Wide,
    /// In an attribute structure, which follows the domain if there is one.
    Attributes {
        has_domain: bool,
    },
}

/// Stands in for another tool's functions where there is none.
pub fn no_other_tool() -> usize {
    extern "C" fn nothing() -> usize {
        std::hint::black_box(0)
    }
    nothing as *const () as usize
}

pub fn handle(call: &Call, step: NvtxStep) -> Status {
    let theirs = call.forward();
    let other_tools = (call.real() != no_other_tool()).then_some(theirs.0);
    let ours = session::with_thread(|thread| record(thread, call, step, other_tools));
    Status(other_tools.or(ours).unwrap_or(theirs.0))
}

/// Returns the call's result. `theirs` is what another tool has returned, if there is one.
fn record(thread: &mut ThreadState, call: &Call, step: NvtxStep, theirs: Option<usize>) -> usize {
    /// What a push or pop returns when no tool keeps count.
    const NOT_TRACKED: usize = -2isize as usize;
    let ranges = &thread.cuda.ranges;
    let domain = |has_domain| if has_domain { call.word(0) } else { 0 };
    match step {
        NvtxStep::Push(label) => {
            let range = start(thread, read_label(call, label), true);
            thread
                .os_thread
                .ranges
                .push(domain(matches!(label, NvtxLabel::Attributes { has_domain: true })), Some(range));
            NOT_TRACKED
        }
        NvtxStep::PushPayload => {
            thread.os_thread.ranges.push(domain(true), None);
            NOT_TRACKED
        }
        NvtxStep::Pop { has_domain } => {
            if let Some(range) = thread.os_thread.ranges.pop(domain(has_domain)) {
                end(thread, range);
            }
            NOT_TRACKED
        }
        NvtxStep::Start(label) => {
            let range = start(thread, read_label(call, label), false);
            let id = theirs.unwrap_or(range.range as usize);
            ranges.start(id, range);
            id
        }
        NvtxStep::End(id) => {
            if let Some(range) = ranges.end(call.word(id)) {
                end(thread, range);
            }
            0
        }
        // SAFETY: that argument is the string.
        NvtxStep::RegisterString { string, wide } => register_string(unsafe { text(call.word(string), wide) }, theirs),
    }
}

pub fn profiler(thread: &mut ThreadState, starts: bool) {
    let mut open = sys::lock(&thread.cuda.ranges.profiler);
    match open.take() {
        Some(range) if !starts => end(thread, range),
        None if starts => *open = Some(start(thread, "profiler".into(), false)),
        unchanged => *open = unchanged,
    }
}

fn start(thread: &mut ThreadState, name: Arc<str>, is_pushed: bool) -> Range {
    let range = thread.cuda.ranges.create(name, is_pushed);
    thread.writer.get().write_now(None, Body::Range(range.clone()));
    range
}

fn end(thread: &mut ThreadState, range: Range) {
    thread.writer.get().write_now(None, Body::Range(Range { edge: Edge::End, ..range }));
}

fn read_label(call: &Call, label: NvtxLabel) -> Arc<str> {
    // SAFETY: the argument is what `label` says. Attributes are read whole only if they say that they are, and
    // their message is of the type that they give.
    unsafe {
        let at = match label {
            NvtxLabel::Narrow => return text(call.word(0), false),
            NvtxLabel::Wide => return text(call.word(0), true),
            NvtxLabel::Attributes { has_domain } => has_domain.into(),
        };
        let head = call.read::<EventAttributesHead>(at);
        let is_whole = head.is_some_and(|head| usize::from(head.size) >= size_of::<EventAttributes>());
        let Some(attributes) = is_whole.then(|| call.read::<EventAttributes>(at)).flatten() else {
            return Arc::default();
        };
        match attributes.message_type {
            message_type::NARROW => text(attributes.message, false),
            message_type::WIDE => text(attributes.message, true),
            message_type::REGISTERED => registered_string(attributes.message).unwrap_or_default(),
            _ => Arc::default(),
        }
    }
}

/// # Safety
/// `string` is 0 or the address of a string of that width.
unsafe fn text(string: usize, is_wide: bool) -> Arc<str> {
    if is_wide {
        // SAFETY: the caller's promise; nothing is read past the terminator.
        let unit_at = |index| unsafe { foreign::read_at(string as *const u32, index) }.filter(|&unit| unit != 0);
        let units = (0..MAX_LABEL_LEN).map_while(unit_at);
        units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect::<String>().into()
    } else {
        // SAFETY: the caller's promise.
        let bytes = unsafe { foreign::c_str(string as *const _) }.unwrap_or_default().to_bytes();
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LABEL_LEN)]).into()
    }
}
