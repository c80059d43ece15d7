//! The launch calls from before `cudaLaunchKernel` and `cuLaunchKernel`, which take their
//! dimensions and arguments a call at a time.

use cudatrace_trace::event::{Dim3, MAX_ARGUMENT_BYTES, Param};

use super::launch::{launch, unreadable};
use super::record_failure;
use super::request::{Arguments, Request, dim3};
use crate::SharedMap;
use crate::cuda::StreamHandle;
use crate::hook::{Arg, Call, LegacyStep, Status, observe};
use crate::sys::memory::Pointer;
use crate::thread::Thread;

/// A configuration that fails is never launched, and must not pile up.
const MOST_CONFIGURED: usize = 64;

#[derive(Clone, Default)]
pub struct Setup {
    grid: Dim3,
    block: Dim3,
    shared_bytes: u64,
    stream: usize,
    params: Vec<Param>,
    bytes: Vec<u8>,
    /// An argument was null or out of range, so the values are not all there.
    is_broken: bool,
}

/// The driver keeps a setup with each function.
pub type Functions = SharedMap<usize, Setup>;

/// The runtime keeps a stack of them with each thread, since an argument can hold a launch itself.
#[derive(Default)]
pub struct Pending {
    configured: Vec<Setup>,
    declared: Vec<Param>,
}

impl Pending {
    /// The layout of the launch in progress.
    pub fn declared(&self) -> &[Param] {
        &self.declared
    }
}

impl Setup {
    fn store(&mut self, offset: usize, size: usize, fill: impl FnOnce(&mut [u8]) -> bool) {
        let end = offset.checked_add(size).filter(|&end| end <= MAX_ARGUMENT_BYTES);
        self.bytes.resize(self.bytes.len().max(end.unwrap_or(0)), 0);
        self.is_broken |= !end.is_some_and(|end| fill(&mut self.bytes[offset..end]));
    }

    fn store_word(&mut self, offset: u32, word: u32) {
        self.store(offset as usize, 4, |room| {
            room.copy_from_slice(&word.to_ne_bytes());
            true
        });
    }

    fn request(&self, call: &Call, arguments: fn(Pointer, usize) -> Arguments) -> Request {
        let bytes = if self.is_broken {
            Pointer::NULL
        } else {
            // SAFETY: it is a copy of what the program passed, which the caller keeps through the launch.
            unsafe { Pointer::new(self.bytes.as_ptr() as usize) }
        };
        Request {
            function: call.word(0),
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            stream: StreamHandle::new(call, self.stream),
            arguments: arguments(bytes, self.bytes.len()),
            ..Request::default()
        }
    }
}

/// The runtime's steps count even if they fail, as they all do with no driver.
pub fn handle(call: &Call, step: LegacyStep) -> Status {
    observe(
        call,
        |_| (),
        |thread, (), status| {
            if status.is_ok() || !call.hook.is_driver() {
                apply(thread, call, step);
            }
            record_failure(thread, call, status, Default::default);
        },
    )
}

fn apply(thread: &mut Thread, call: &Call, step: LegacyStep) {
    let configured = &mut thread.personal.legacy.configured;
    let function = || thread.session.calls.legacy.entry(call.word(0)).or_default();
    match step {
        LegacyStep::Configure => {
            configured.drain(..configured.len().saturating_sub(MOST_CONFIGURED));
            let (grid, block, shared_bytes, stream) = (dim3(call, 0), dim3(call, 2), call.word(4) as u64, call.word(5));
            configured.push(Setup { grid, block, shared_bytes, stream, ..Setup::default() });
        }
        LegacyStep::SetupArgument => {
            let Some(setup) = configured.last_mut().filter(|setup| setup.params.len() < MAX_ARGUMENT_BYTES) else {
                return;
            };
            setup.params.push(Param { size: call.u32(1), offset: call.u32(2) });
            setup.store(call.word(2), call.word(1), |room| call.pointer(0).copy_to(room));
        }
        LegacyStep::BlockShape => function().block = [call.u32(1), call.u32(2), call.u32(3)],
        LegacyStep::SharedSize => function().shared_bytes = call.u32(1).into(),
        LegacyStep::ParamSize => function().bytes.resize((call.u32(1) as usize).min(MAX_ARGUMENT_BYTES), 0),
        LegacyStep::ParamInt => function().store_word(call.u32(1), call.u32(2)),
        LegacyStep::ParamFloat => function().store_word(call.u32(1), call.float().to_bits()),
        LegacyStep::ParamBytes => {
            function().store(call.u32(1) as usize, call.u32(3) as usize, |room| call.pointer(2).copy_to(room))
        }
    }
}

#[cold]
pub fn launch_runtime(call: &Call) -> Status {
    let take = |thread: &mut Thread| {
        let mut setup = thread.personal.legacy.configured.pop()?;
        setup.params.sort_by_key(|param| param.offset);
        // A plan holds a layout, and one function can be given another each time.
        if thread.personal.legacy.declared != setup.params {
            thread.personal.legacy.declared.clone_from(&setup.params);
            thread.shapes.clear();
        }
        Some(setup)
    };
    match call.local.work(take).flatten() {
        Some(setup) => launch(call, &setup.request(call, Arguments::Declared)),
        None => unreadable(call),
    }
}

#[cold]
pub fn launch_driver(call: &Call, has_grid: bool, stream: Option<Arg>) -> Status {
    let setup = call.local.work(|thread| thread.session.calls.legacy.get(&call.word(0)).map(|setup| setup.clone()));
    let setup = Setup {
        grid: if has_grid { [call.u32(1), call.u32(2), 1] } else { [1; 3] },
        stream: stream.map_or(0, |stream| call.word(stream)),
        ..setup.flatten().unwrap_or_default()
    };
    launch(call, &setup.request(call, Arguments::Block))
}
