//! Reads what a launch call asks for, in each of its forms.

use std::ptr::null;

use cudatrace_image::abi::cuda::{
    LaunchAttribute, LaunchConfig, LaunchParams, RuntimeLaunchConfig, RuntimeLaunchParams, launch_attribute,
};

use crate::calls::call::{Arg, Call};
use crate::knowledge::request::{Arguments, Request};
use crate::sys::foreign;

#[derive(Clone, Copy, Debug)]
pub enum LaunchForm {
    Runtime {
        cooperative: bool,
    },
    RuntimeEx,
    /// `cudaLaunch`, after `cudaConfigureCall` and `cudaSetupArgument`.
    RuntimeLegacy,
    /// The cooperative form has no `extra`.
    Driver {
        cooperative: bool,
    },
    DriverEx,
    /// `cuLaunch` and its like, after `cuFuncSetBlockShape` and `cuParamSet*`.
    DriverLegacy {
        has_grid: bool,
        stream: Option<Arg>,
    },
    /// A list of launches, in either layer.
    MultiDevice,
}

impl LaunchForm {
    /// Whether one call carries one whole request, as ordinary launches do.
    pub const fn is_whole(self) -> bool {
        matches!(self, Self::Runtime { .. } | Self::RuntimeEx | Self::Driver { .. } | Self::DriverEx)
    }

    /// 0 if the call does not say.
    #[inline(always)]
    pub(super) fn grid_x(self, call: &Call) -> u32 {
        match self {
            Self::Runtime { .. } | Self::Driver { .. } => call.u32(1),
            // SAFETY: the first argument is the configuration.
            Self::RuntimeEx => unsafe { call.read::<RuntimeLaunchConfig>(0) }.map_or(0, |config| config.grid[0]),
            // SAFETY: as above.
            Self::DriverEx => unsafe { call.read::<LaunchConfig>(0) }.map_or(0, |config| config.grid[0]),
            Self::RuntimeLegacy | Self::DriverLegacy { .. } | Self::MultiDevice => 0,
        }
    }

    /// `None` unless the form is whole, and for a null configuration.
    #[inline(always)]
    pub(super) fn read(self, call: &Call) -> Option<Request<'_>> {
        // SAFETY: each arm reads the arguments that the headers give that form, which last for the call.
        unsafe {
            match self {
                Self::Runtime { cooperative } => Some(Request {
                    function: call.word(0),
                    grid: call.dim3(1),
                    block: call.dim3(3),
                    arguments: Arguments::of_lists(call.pointer(5), null()),
                    shared_bytes: call.u64(6),
                    stream: call.stream(7),
                    cluster: [0; 3],
                    cooperative,
                }),
                Self::Driver { cooperative } => Some(Request {
                    function: call.word(0),
                    grid: [call.u32(1), call.u32(2), call.u32(3)],
                    block: [call.u32(4), call.u32(5), call.u32(6)],
                    shared_bytes: call.u32(7).into(),
                    stream: call.stream(8),
                    arguments: Arguments::of_lists(
                        call.pointer(9),
                        if cooperative { null() } else { call.pointer(10) },
                    ),
                    cluster: [0; 3],
                    cooperative,
                }),
                Self::RuntimeEx => {
                    let RuntimeLaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count } =
                        call.read(0)?;
                    let (function, stream) = (call.word(1), call.stream_handle(stream));
                    let arguments = Arguments::of_lists(call.pointer(2), null());
                    let request =
                        Request { function, grid, block, shared_bytes, stream, arguments, ..Request::default() };
                    Some(with_attributes(request, attributes, attribute_count))
                }
                Self::DriverEx => {
                    let LaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count } =
                        call.read(0)?;
                    let (function, shared_bytes, stream) =
                        (call.word(1), shared_bytes.into(), call.stream_handle(stream));
                    let arguments = Arguments::of_lists(call.pointer(2), call.pointer(3));
                    let request =
                        Request { function, grid, block, shared_bytes, stream, arguments, ..Request::default() };
                    Some(with_attributes(request, attributes, attribute_count))
                }
                Self::RuntimeLegacy | Self::DriverLegacy { .. } | Self::MultiDevice => None,
            }
        }
    }
}

/// # Safety
/// `attributes` is null or holds `count` of them.
#[inline(always)]
unsafe fn with_attributes(mut request: Request<'_>, attributes: *const LaunchAttribute, count: u32) -> Request<'_> {
    for index in 0..if attributes.is_null() { 0 } else { count as usize } {
        // SAFETY: the caller's promise. Only the part of a value that its id gives a meaning is read.
        unsafe {
            let attribute = attributes.add(index);
            let value = &raw const (*attribute).value.words;
            match (&raw const (*attribute).id).read_unaligned() {
                launch_attribute::COOPERATIVE => request.cooperative = value.cast::<u32>().read_unaligned() != 0,
                launch_attribute::CLUSTER => request.cluster = value.cast::<[u32; 3]>().read_unaligned(),
                _ => {}
            }
        }
    }
    request
}

/// The launches of a [`LaunchForm::MultiDevice`] call.
pub(super) fn read_list(call: &Call) -> Option<Vec<Request<'_>>> {
    /// No machine has more GPUs; a larger count is an error that the call will report.
    const MOST_DEVICES: usize = 64;
    let read = |index| {
        // SAFETY: the call takes an array of its layer's struct, and the array's length.
        unsafe {
            let (function, grid, block, shared_bytes, stream, list) = if call.function.is_driver() {
                let entry: LaunchParams = foreign::read_at(call.pointer(0), index)?;
                (entry.function, entry.grid, entry.block, entry.shared_bytes.into(), entry.stream, entry.arguments)
            } else {
                let entry: RuntimeLaunchParams = foreign::read_at(call.pointer(0), index)?;
                (entry.function, entry.grid, entry.block, entry.shared_bytes, entry.stream, entry.arguments)
            };
            let (stream, arguments) = (call.stream_handle(stream), Arguments::of_lists(list, null()));
            Some(Request { function, grid, block, shared_bytes, stream, cluster: [0; 3], cooperative: true, arguments })
        }
    };
    let count = Some(call.u32(1) as usize).filter(|count| (1..=MOST_DEVICES).contains(count))?;
    (0..count).map(read).collect()
}
