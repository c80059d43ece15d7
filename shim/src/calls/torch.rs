//! What PyTorch tells of its operators and tensors. Without `--ops` its hooks only forward.

use std::cell::Cell;
use std::ptr::null;

use cudatrace_trace::event::{Alloc, Body, Dtype, Free, Memory};

use super::call::{Arg, Call, Status};
use crate::arch::zeroed_thread_local;
use crate::knowledge::torch::{self, Callbacks, Input, MAX_DIMENSIONS, RecordFunction, TensorImpl, Torch};
use crate::modes::{MemoryChange, OpenOperators, Ops, Subject, Tensor};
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

struct Making<'a> {
    input: Input<'a>,
    strides: Option<&'a [u64]>,
    /// It was asked for as channels last, or the like.
    has_format: bool,
}

impl Making<'_> {
    fn is_contiguous(&self) -> bool {
        let mut sizes =
            self.input.shape.iter().zip(self.strides.unwrap_or_default()).rev().filter(|(size, _)| **size != 1);
        !self.has_format
            && sizes
                .try_fold(1, |step: u64, (size, &stride)| step.checked_mul(*size).filter(|_| stride == step))
                .is_some()
    }

    /// From its first element to the end of its last.
    fn bytes(&self) -> Option<u64> {
        let mut sizes = self.input.shape.iter();
        let elements = match self.strides {
            Some(strides) => sizes
                .zip(strides)
                .try_fold(1, |sum: u64, (size, stride)| sum.checked_add(size.checked_sub(1)?.checked_mul(*stride)?)),
            None => sizes.try_fold(1, |product: u64, size| product.checked_mul(*size)),
        };
        elements?.checked_mul(self.input.dtype.element_bytes()?)
    }
}

zeroed_thread_local! {
    /// The tensor that the thread is making, whose block the allocator is about to report.
    // SAFETY: zeros are a null pointer, in a cell.
    unsafe fn making() -> Cell<*const Making<'static>> = "cudatrace_making";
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
        TorchStep::Empty { dtype, strides } => return make_tensor(call, Dtype(call.word(dtype) as u8), strides),
        TorchStep::Report => record(call, call.u64(0), 1),
        TorchStep::Refusal => record(call, 0, 0),
    }
    call.forward()
}

fn make_tensor(call: &Call, dtype: Dtype, strides: Option<Arg>) -> Status {
    /// PyTorch throws if it has no memory.
    struct Restore(*const Making<'static>);
    impl Drop for Restore {
        fn drop(&mut self) {
            making().set(self.0);
        }
    }
    let array = |at: Arg| match call.word(at + 1) {
        0 => Some(&[][..]),
        // SAFETY: the two words are the caller's array of sizes or strides.
        count @ ..=MAX_DIMENSIONS => Some(unsafe { std::slice::from_raw_parts(call.pointer(at), count) }),
        _ => None,
    };
    let Some(shape) = array(1) else { return call.forward() };
    // Without strides, the last argument is an optional format: its number, which is 0 for the plain one, and a flag.
    let has_format = strides.is_none() && matches!(call.word(6).to_le_bytes(), [1..=255, 1, ..]);
    let made = Making { input: Input { dtype, shape }, strides: strides.and_then(array), has_format };
    let _restore = Restore(making().replace(&raw const made));
    let status = call.forward();
    if let Some(torch) = torch::get().filter(|torch| torch.tensors.is_learning()) {
        // SAFETY: the call has put a tensor there, which is one pointer.
        with_reentry_guard(|| torch.tensors.learn(TensorImpl(unsafe { call.output(0) }), &made.input));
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
        let origin = thread.modes.annotate(&mut thread.for_modes, Subject::Tensor);
        let body = if bytes < 0 {
            let free = Free { address, bytes: Some(bytes.unsigned_abs()), stream: None, tensor: true };
            thread.modes.change_memory(MemoryChange::Freeing(&free));
            Body::Free(free)
        } else {
            // SAFETY: it is null, or in the frame of a `make_tensor` that this call is inside.
            let made = unsafe { making().replace(null()).as_ref() };
            let alloc = Alloc {
                address,
                bytes: bytes.unsigned_abs(),
                memory: Memory::Tensor,
                device: Some(device.into()),
                dtype: made.map(|made| made.input.dtype),
                shape: made.map(|made| made.input.shape.to_vec()),
                allocated_bytes: Some(call.u64(first + 1)),
                reserved_bytes: Some(call.u64(first + 2)),
                ..Alloc::default()
            };
            if address != 0 {
                let (bytes, is_contiguous) = (made.and_then(Making::bytes), made.is_some_and(Making::is_contiguous));
                let tensor = Tensor { alloc: &alloc, bytes, is_contiguous, op: origin.op.as_deref() };
                thread.modes.change_memory(MemoryChange::Made(tensor));
            }
            Body::Alloc(alloc)
        };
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
