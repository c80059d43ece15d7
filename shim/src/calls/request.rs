//! Reads what a launch call asks for, in each of its forms.

use cudatrace_trace::event::{Dim3, Param};

use crate::cuda::StreamHandle;
use crate::hook::{Call, LaunchForm};
use crate::sys::memory::Pointer;

/// Values of `CUlaunchAttributeID`, which the runtime and graph nodes share.
pub mod attribute {
    pub const COOPERATIVE: u32 = 2;
    pub const CLUSTER: u32 = 4;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub function: usize,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    pub stream: StreamHandle,
    /// All zeros for none.
    pub cluster: Dim3,
    pub cooperative: bool,
    pub arguments: Arguments,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Arguments {
    /// One pointer a parameter.
    Pointers(Pointer),
    /// The parameter block itself, and its length.
    Block(Pointer, usize),
    /// The same, with the layout that the thread's legacy calls declared.
    Declared(Pointer, usize),
    #[default]
    Unknown,
}

impl Arguments {
    /// The driver's two ways to pass arguments.
    #[inline(always)]
    pub fn of_driver(params: Pointer, extra: Pointer) -> Self {
        if extra.is_null() || !params.is_null() {
            Self::Pointers(params)
        } else {
            Self::of_extra(extra).unwrap_or_default()
        }
    }

    /// An unknown key may change what the others mean, and how long the list is.
    fn of_extra(extra: Pointer) -> Option<Self> {
        let (mut block, mut len) = (None, None);
        for index in (0..8).step_by(2) {
            match extra.at::<usize>(index)? {
                0 => return Some(Self::Block(block?, len?)),
                1 => block = extra.at(index + 1),
                2 => len = extra.at::<Pointer>(index + 1)?.read(0),
                _ => break,
            }
        }
        None
    }

    /// Lays the arguments end to end in `out`, which is at least that long. False if any is not there.
    #[inline(always)]
    pub fn pack(self, params: &[Param], out: &mut [u8]) -> bool {
        #[inline(always)]
        fn gather(params: &[Param], mut out: &mut [u8], source: impl Fn(usize, &Param) -> Pointer) -> bool {
            for (index, param) in params.iter().enumerate() {
                let Some(room) = out.split_off_mut(..param.size as usize) else {
                    return false;
                };
                if !source(index, param).copy_to(room) {
                    return false;
                }
            }
            true
        }
        match self {
            Self::Pointers(list) => gather(params, out, |index, _| list.at(index).unwrap_or(Pointer::NULL)),
            Self::Block(block, len) | Self::Declared(block, len) => gather(params, out, |_, param| {
                let is_inside = param.offset as usize + param.size as usize <= len;
                if is_inside { block.plus(param.offset as usize) } else { Pointer::NULL }
            }),
            Self::Unknown => params.is_empty(),
        }
    }

    pub fn to_packed(self, params: &[Param], out: &mut Vec<u8>) -> bool {
        out.resize(params.iter().map(|param| param.size as usize).sum(), 0);
        self.pack(params, out)
    }
}

/// A `dim3` passed by value, in two words.
#[inline(always)]
pub fn dim3(call: &Call, first: usize) -> Dim3 {
    [call.u32(first), (call.word(first) >> 32) as u32, call.u32(first + 1)]
}

impl Request {
    /// The forms that carry the whole request.
    #[inline(always)]
    pub fn read(call: &Call, form: LaunchForm) -> Option<Self> {
        match form {
            LaunchForm::Driver { cooperative } => Some(Self::driver(call, cooperative)),
            LaunchForm::Runtime { cooperative } => Some(Self::runtime(call, cooperative)),
            LaunchForm::DriverEx | LaunchForm::RuntimeEx => Self::extended(call),
            LaunchForm::RuntimeLegacy | LaunchForm::DriverLegacy { .. } | LaunchForm::MultiDevice => None,
        }
    }

    /// `cudaLaunchKernel` and its like.
    #[inline(always)]
    pub fn runtime(call: &Call, cooperative: bool) -> Self {
        Self {
            function: call.word(0),
            grid: dim3(call, 1),
            block: dim3(call, 3),
            arguments: Arguments::Pointers(call.pointer(5)),
            shared_bytes: call.word(6) as u64,
            stream: StreamHandle::new(call, call.word(7)),
            cluster: [0; 3],
            cooperative,
        }
    }

    /// `cuLaunchKernel`; the cooperative form has no `extra`.
    #[inline(always)]
    pub fn driver(call: &Call, cooperative: bool) -> Self {
        Self {
            function: call.word(0),
            grid: [call.u32(1), call.u32(2), call.u32(3)],
            block: [call.u32(4), call.u32(5), call.u32(6)],
            shared_bytes: call.u32(7).into(),
            stream: StreamHandle::new(call, call.word(8)),
            arguments: Arguments::of_driver(
                call.pointer(9),
                if cooperative { Pointer::NULL } else { call.pointer(10) },
            ),
            cluster: [0; 3],
            cooperative,
        }
    }

    /// `cudaLaunchKernelExC` and `cuLaunchKernelEx`. `None` for a null configuration.
    #[inline(always)]
    pub fn extended(call: &Call) -> Option<Self> {
        const ATTRIBUTE_LEN: usize = 72;
        let config = call.pointer(0);
        let mut request = Self {
            function: call.word(1),
            grid: config.read(0)?,
            block: config.read(12)?,
            shared_bytes: if call.hook.is_driver() { config.read::<u32>(24)?.into() } else { config.read(24)? },
            stream: StreamHandle::new(call, config.read(32)?),
            arguments: Arguments::of_driver(
                call.pointer(2),
                if call.hook.is_driver() { call.pointer(3) } else { Pointer::NULL },
            ),
            ..Self::default()
        };
        let attributes: Pointer = config.read(40)?;
        for index in 0..config.read::<u32>(48)? as usize {
            let entry = attributes.plus(index * ATTRIBUTE_LEN);
            match entry.read(0) {
                Some(attribute::COOPERATIVE) => request.cooperative = entry.read::<u32>(8)? != 0,
                Some(attribute::CLUSTER) => request.cluster = entry.read(8)?,
                Some(_) => {}
                None => break,
            }
        }
        Some(request)
    }

    /// One entry of a multi-device launch's list, whose fields the two layers order differently.
    pub fn listed(call: &Call, index: usize) -> Option<Self> {
        let entry = call.pointer(0).plus(56 * index);
        let (shared_bytes, stream, arguments) = match call.hook.is_driver() {
            true => (entry.read::<u32>(32)?.into(), entry.read(40)?, entry.read(48)?),
            false => (entry.read(40)?, entry.read(48)?, entry.read(32)?),
        };
        Some(Self {
            function: entry.read(0)?,
            grid: entry.read(8)?,
            block: entry.read(20)?,
            shared_bytes,
            stream: StreamHandle::new(call, stream),
            cluster: [0; 3],
            cooperative: true,
            arguments: Arguments::Pointers(arguments),
        })
    }

    /// A graph's kernel node. With `has_kernel` a `CUkernel` stands in for a null function.
    pub fn of_node(params: Pointer, has_kernel: bool) -> Option<Self> {
        Some(Self {
            function: params.read(0).filter(|&function| function != 0 || !has_kernel).or_else(|| params.read(56))?,
            grid: params.read(8)?,
            block: params.read(20)?,
            shared_bytes: params.read::<u32>(32)?.into(),
            arguments: Arguments::of_driver(params.read(40)?, params.read(48)?),
            ..Self::default()
        })
    }

    pub fn shape(&self, kernel: &crate::registry::Known) -> cudatrace_trace::event::Shape {
        cudatrace_trace::event::Shape {
            kernel: kernel.kernel.clone(),
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            cluster: Some(self.cluster).filter(|cluster| *cluster != [0; 3]),
            cooperative: self.cooperative,
        }
    }
}
