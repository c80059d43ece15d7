//! The calls that set up a launch from before `cudaLaunchKernel` and `cuLaunchKernel`.

use cudatrace_trace::event::MAX_ARGUMENT_BYTES;

use super::call::{Arg, Call, Status};
use super::observe::{observe, record_failure};
use crate::knowledge::legacy::Setup;
use crate::session::ThreadState;

#[derive(Clone, Copy, Debug)]
pub enum LegacyStep {
    Configure,
    SetupArgument,
    BlockShape,
    SharedSize,
    ParamSize,
    ParamInt,
    ParamFloat,
    ParamBytes,
}

/// The runtime's steps count even if they fail, as they all do with no driver.
pub fn handle(call: &Call, step: LegacyStep) -> Status {
    observe(
        call,
        |_| (),
        |thread, (), status| {
            if status.is_ok() || !call.function.is_driver() {
                apply(thread, call, step);
            }
            record_failure(thread, call, status, Default::default);
        },
    )
}

fn apply(thread: &mut ThreadState, call: &Call, step: LegacyStep) {
    let (setups, functions) = (&mut thread.os_thread.legacy, &thread.cuda.legacy);
    let change = |change: &dyn Fn(&mut Setup)| functions.change(call.word(0), change);
    let store = |argument: Option<&[u8]>| change(&|setup| setup.store(call.u32(1) as usize, argument));
    match step {
        LegacyStep::Configure => setups.push(call.dim3(0), call.dim3(2), call.u64(4), call.word(5)),
        LegacyStep::SetupArgument => {
            // SAFETY: the call takes an argument's address and its size.
            setups.add_argument(call.word(2), call.word(1), unsafe { bytes(call, 0, call.word(1)) });
        }
        LegacyStep::BlockShape => change(&|setup| setup.block = [call.u32(1), call.u32(2), call.u32(3)]),
        LegacyStep::SharedSize => change(&|setup| setup.shared_bytes = call.u32(1).into()),
        LegacyStep::ParamSize => change(&|setup| setup.set_len(call.u32(1) as usize)),
        LegacyStep::ParamInt => store(Some(&call.u32(2).to_ne_bytes())),
        LegacyStep::ParamFloat => store(Some(&call.float().to_ne_bytes())),
        // SAFETY: the call takes the bytes' address and their count.
        LegacyStep::ParamBytes => store(unsafe { bytes(call, 2, call.u32(3) as usize) }),
    }
}

/// `None` for a null pointer, and for more than any kernel takes.
///
/// # Safety
/// The argument is null or points to `len` bytes.
unsafe fn bytes(call: &Call, index: Arg, len: usize) -> Option<&[u8]> {
    let start = call.pointer::<u8>(index);
    // SAFETY: the caller's promise.
    (!start.is_null() && len <= MAX_ARGUMENT_BYTES).then(|| unsafe { std::slice::from_raw_parts(start, len) })
}
