//! What PyTorch tells of its operators and tensors. Without `--ops` its hooks only forward.

use std::cell::Cell;
use std::ptr::null;

use cudatrace_trace::event::{Alloc, Body, Dtype, Free, Memory};

use super::call::{Arg, Call, Status};
use crate::arch::zeroed_thread_local;
use crate::knowledge::torch::{self, Callbacks, Input, MAX_DIMENSIONS, RecordFunction, TensorImpl, Torch};
use crate::modes::{OpenOperators, Ops, Subject};
use crate::sys::guard::{with_reentry_guard, without_cancellation};
use crate::{config, session};

/// `c10::DeviceType::CUDA`, which is the low byte of a `c10::Device`. The next byte is the device's number.
const CUDA: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub enum TorchStep {
    /// Makes a tensor. The arguments begin with where it goes, and its sizes as a pointer and a count.
    Empty {
        dtype: Arg,
        strides: Option<Arg>,
    },
    /// The allocator has handed a block out, or taken one back.
    Report,
    Refusal,
}

impl TorchStep {
    /// What the trace lacks if PyTorch has no such function.
    pub fn gives(self) -> &'static str {
        match self {
            Self::Empty { .. } => "the shapes and types of tensors",
            Self::Report => "tensors",
            Self::Refusal => "refused allocations",
        }
    }
}

zeroed_thread_local! {
    /// The tensor that the thread is making, whose block the allocator is about to report.
    // SAFETY: zeros are a null pointer, in a cell.
    unsafe fn making() -> Cell<*const Input<'static>> = "cudatrace_making";
}

#[inline(always)]
pub fn is_wanted() -> bool {
    config::get().modes.ops
}

/// `hooked` gives PyTorch's hooks, for [`torch::attach`].
pub fn attach(hooked: impl FnOnce() -> Vec<(&'static str, &'static str)>) {
    if is_wanted() && !torch::is_attached() {
        let callbacks = Callbacks { operator: begin_operator, node: begin_node, end };
        with_reentry_guard(|| without_cancellation(|| torch::attach(&callbacks, &hooked())));
    }
}

/// Only if [`is_wanted`].
pub fn handle(call: &Call, step: TorchStep) -> Status {
    match step {
        TorchStep::Empty { dtype, .. } => return make_tensor(call, Dtype(call.word(dtype) as u8)),
        TorchStep::Report => record(call, call.u64(0), 1),
        TorchStep::Refusal => record(call, 0, 0),
    }
    call.forward()
}

fn make_tensor(call: &Call, dtype: Dtype) -> Status {
    /// PyTorch throws if it has no memory.
    struct Restore(*const Input<'static>);
    impl Drop for Restore {
        fn drop(&mut self) {
            making().set(self.0);
        }
    }
    let shape = match call.word(2) {
        0 => &[],
        // SAFETY: the two words are the caller's array of sizes.
        count @ ..=MAX_DIMENSIONS => unsafe { std::slice::from_raw_parts(call.pointer(1), count) },
        _ => return call.forward(),
    };
    let made = Input { dtype, shape };
    let _restore = Restore(making().replace(&raw const made));
    let status = call.forward();
    if let Some(torch) = torch::get().filter(|torch| torch.tensors.is_learning()) {
        // SAFETY: the call has put a tensor there, which is one pointer.
        with_reentry_guard(|| torch.tensors.learn(TensorImpl(unsafe { call.output(0) }), &made));
    }
    status
}

/// From `first` on, the arguments are a size that is negative for a free, the allocator's two totals, and the device.
fn record(call: &Call, address: u64, first: Arg) {
    let [kind, device, ..] = call.word(first + 3).to_le_bytes();
    if kind != CUDA {
        return;
    }
    session::with_thread(|thread| {
        let bytes = call.u64(first).cast_signed();
        let body = if bytes < 0 {
            Body::Free(Free { address, bytes: Some(bytes.unsigned_abs()), stream: None, tensor: true })
        } else {
            // SAFETY: it is null, or in the frame of a `make_tensor` that this call is inside.
            let made = unsafe { making().replace(null()).as_ref() };
            Body::Alloc(Alloc {
                address,
                bytes: bytes.unsigned_abs(),
                memory: Memory::Tensor,
                device: Some(device.into()),
                dtype: made.map(|made| made.dtype),
                shape: made.map(|made| made.shape.to_vec()),
                allocated_bytes: Some(call.u64(first + 1)),
                reserved_bytes: Some(call.u64(first + 2)),
                ..Alloc::default()
            })
        };
        let origin = thread.modes.annotate(&mut thread.for_modes, Subject::Tensor);
        let writer = thread.writer.get();
        let now = writer.now();
        writer.write_from(&origin, now, now, None, body);
    });
}

extern "C" fn begin_operator(context: &mut usize, record: RecordFunction) -> &mut usize {
    // SAFETY: this is the start callback.
    with_ops(|ops, open, torch| unsafe { ops.begin_operator(open, torch, record) });
    *context = 0;
    context
}

extern "C" fn begin_node(context: &mut usize, record: RecordFunction) -> &mut usize {
    // SAFETY: this is the start callback.
    with_ops(|ops, open, torch| unsafe { ops.begin_node(open, torch, record) });
    *context = 0;
    context
}

extern "C" fn end(record: RecordFunction, _context: usize) {
    with_ops(|ops, open, torch| ops.end(open, torch, record));
}

#[inline(always)]
fn with_ops(work: impl FnOnce(&Ops, &mut OpenOperators, &Torch)) {
    session::with_thread(|thread| {
        if let Some(((ops, open), torch)) = thread.modes.ops(&mut thread.for_modes).zip(torch::get()) {
            work(ops, open, torch);
        }
    });
}
