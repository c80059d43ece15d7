//! The driver functions that the shim itself calls. All are optional, and none initialises CUDA.

use std::ffi::{CString, c_char};
use std::ops::Range;
use std::path::PathBuf;

use cudatrace_trace::event::{MAX_ARGUMENT_BYTES, Param};

use super::Context;
use crate::loader::objects::{self, Object};
use crate::sys::memory::Pointer;

/// Declares a table of a C library's functions. Each becomes a method that gives `Err` with the
/// function's status, or with -1 if the library lacks it. Handles are `usize`, and output
/// parameters references, so the methods are as safe as the handles that they are given.
macro_rules! c_functions {
    (pub struct $table:ident { $($method:ident = $($symbol:literal)|+ ($($argument:ident: $type:ty),*);)* }) => {
        #[derive(Debug, Default)]
        pub struct $table {
            $($method: Option<usize>,)*
        }

        impl $table {
            pub fn from_symbols(find: impl Fn(&str) -> Option<usize>) -> Self {
                Self { $($method: None$(.or_else(|| find($symbol)))+,)* }
            }

            $(
                #[inline]
                pub fn $method(&self, $($argument: $type),*) -> Result<(), i32> {
                    // SAFETY: this is the signature that CUDA's headers give the symbol.
                    let function = unsafe {
                        std::mem::transmute::<usize, extern "C" fn($($type),*) -> i32>(self.$method.ok_or(-1)?)
                    };
                    match function($($argument),*) {
                        0 => Ok(()),
                        status => Err(status),
                    }
                }
            )*
        }
    };
}
pub(crate) use c_functions;

/// `CUDA_KERNEL_NODE_PARAMS`, with room for every version of it.
pub type KernelNodeParams = [usize; 12];

c_functions! {
    pub struct Functions {
        driver_version = "cuDriverGetVersion"(version: &mut u32);
        device_count = "cuDeviceGetCount"(count: &mut u32);
        device_name = "cuDeviceGetName"(name: *mut c_char, len: i32, device: u32);
        device_pci = "cuDeviceGetPCIBusId"(name: *mut c_char, len: i32, device: u32);
        device_memory = "cuDeviceTotalMem_v2"(bytes: &mut u64, device: u32);
        device_attribute = "cuDeviceGetAttribute"(value: &mut u32, attribute: u32, device: u32);
        primary_state = "cuDevicePrimaryCtxGetState"(device: u32, flags: &mut u32, active: &mut u32);
        get_context = "cuCtxGetCurrent"(context: &mut usize);
        context_device = "cuCtxGetDevice"(device: &mut u32);
        push_context = "cuCtxPushCurrent_v2"(context: usize);
        pop_context = "cuCtxPopCurrent_v2"(context: &mut usize);
        stream_context = "cuStreamGetCtx"(stream: usize, context: &mut usize);
        is_capturing = "cuStreamIsCapturing"(stream: usize, status: &mut u32);
        exchange_capture_mode = "cuThreadExchangeStreamCaptureMode"(mode: &mut u32);
        function_name = "cuFuncGetName"(name: &mut Pointer, function: usize);
        kernel_name = "cuKernelGetName"(name: &mut Pointer, kernel: usize);
        function_param = "cuFuncGetParamInfo"(function: usize, index: usize, offset: &mut usize, size: &mut usize);
        kernel_param = "cuKernelGetParamInfo"(kernel: usize, index: usize, offset: &mut usize, size: &mut usize);
        function_count = "cuModuleGetFunctionCount"(count: &mut u32, module: usize);
        kernel_count = "cuLibraryGetKernelCount"(count: &mut u32, library: usize);
        kernel_function = "cuKernelGetFunction"(function: &mut usize, kernel: usize);
        function_module = "cuFuncGetModule"(module: &mut usize, function: usize);
        kernel_library = "cuKernelGetLibrary"(library: &mut usize, kernel: usize);
        graph_nodes = "cuGraphGetNodes"(graph: usize, nodes: *mut usize, count: &mut usize);
        node_type = "cuGraphNodeGetType"(node: usize, kind: &mut u32);
        node_dependencies = "cuGraphNodeGetDependencies"(node: usize, nodes: *mut usize, count: &mut usize);
        node_edges = "cuGraphNodeGetDependencies_v2"(node: usize, nodes: *mut usize, edges: *mut u64, count: &mut usize);
        node_kernel = "cuGraphKernelNodeGetParams_v2" | "cuGraphKernelNodeGetParams"(node: usize, params: &mut KernelNodeParams);
        node_attribute = "cuGraphKernelNodeGetAttribute"(node: usize, attribute: u32, value: &mut [u32; 16]);
        node_child = "cuGraphChildGraphNodeGetGraph"(node: usize, graph: &mut usize);
        node_alloc = "cuGraphMemAllocNodeGetParams"(node: usize, params: &mut [u64; 15]);
        address_range = "cuMemGetAddressRange_v2"(base: &mut u64, bytes: &mut u64, address: u64);
        pointer_attributes = "cuPointerGetAttributes"(count: u32, attributes: &u32, values: &*mut u32, address: u64);
        register_host = "cuMemHostRegister_v2"(address: usize, len: usize, flags: u32);
        host_device_pointer = "cuMemHostGetDevicePointer_v2"(device_address: &mut u64, address: usize, flags: u32);
        write_value = "cuStreamWriteValue64_v2" | "cuStreamWriteValue64"(stream: usize, address: u64, value: u64, flags: u32);
        create_event = "cuEventCreate"(event: &mut usize, flags: u32);
        record_event = "cuEventRecord"(event: usize, stream: usize);
        query_event = "cuEventQuery"(event: usize);
        elapsed_time = "cuEventElapsedTime"(milliseconds: &mut f32, from: usize, to: usize);
    }
}

/// The value that a query wrote, if it succeeded.
#[inline]
pub fn ask<T: Default>(query: impl FnOnce(&mut T) -> Result<(), i32>) -> Option<T> {
    let mut value = T::default();
    query(&mut value).ok().map(|()| value)
}

#[derive(Debug, Default)]
pub struct Driver {
    pub call: Functions,
    pub span: Range<usize>,
    pub path: PathBuf,
    name: CString,
}

impl Driver {
    /// The library that holds `function`, unless that is only another tool's wrapper of a few calls.
    pub fn find(function: usize) -> Self {
        let read = |object: Object<'_>| {
            object.function("cuCtxGetCurrent").or_else(|| object.function("cuDriverGetVersion"))?;
            let call = Functions::from_symbols(|symbol| object.function(symbol));
            Some(Self { call, span: object.span(), path: object.path(), name: object.name().to_owned() })
        };
        objects::at(function, read).flatten().or_else(|| objects::find_map(read)).unwrap_or_default()
    }

    pub fn is_loaded(&self) -> bool {
        objects::at(self.span.start, |object| object.name() == self.name.as_c_str()) == Some(true)
    }

    #[inline(always)]
    pub fn current_context(&self) -> Context {
        ask(|context| self.call.get_context(context)).unwrap_or(0)
    }

    /// Runs `work` with `context` current.
    pub fn in_context<R>(&self, context: Context, work: impl FnOnce() -> R) -> Option<R> {
        if self.current_context() == context {
            return Some(work());
        }
        self.call.push_context(context).ok()?;
        let result = work();
        let _ = self.call.pop_context(&mut 0);
        Some(result)
    }

    /// Runs calls that would otherwise end another thread's stream capture.
    pub fn beside_captures<R>(&self, work: impl FnOnce() -> R) -> R {
        const RELAXED: u32 = 2;
        let mut mode = RELAXED;
        let exchanged = self.call.exchange_capture_mode(&mut mode);
        let result = work();
        let _ = exchanged.and_then(|()| self.call.exchange_capture_mode(&mut mode));
        result
    }

    /// `handle` is a `CUfunction` or a `CUkernel`, here and below.
    pub fn symbol(&self, handle: usize) -> Option<String> {
        ask(|name| self.call.function_name(name, handle))
            .or_else(|| ask(|name| self.call.kernel_name(name, handle)))?
            .text()
    }

    pub fn owner(&self, handle: usize) -> Option<usize> {
        ask(|owner| self.call.function_module(owner, handle))
            .or_else(|| ask(|owner| self.call.kernel_library(owner, handle)))
    }

    pub fn params(&self, handle: usize) -> Option<Vec<Param>> {
        type Query = fn(&Functions, usize, usize, &mut usize, &mut usize) -> Result<(), i32>;
        const INVALID_VALUE: i32 = 1;
        // The end of the list and a wrong kind of handle can give the same error; the name tells them apart.
        let is_function = ask(|name| self.call.function_name(name, handle)).is_some();
        let is_kernel = || ask(|name| self.call.kernel_name(name, handle)).is_some();
        let is_kernel = !is_function && is_kernel();
        let query: Query = if is_kernel { Functions::kernel_param } else { Functions::function_param };
        let mut params = Vec::new();
        loop {
            let (mut offset, mut size) = (0, 0);
            match query(&self.call, handle, params.len(), &mut offset, &mut size) {
                Ok(()) if params.len() < MAX_ARGUMENT_BYTES && offset.saturating_add(size) <= MAX_ARGUMENT_BYTES => {
                    params.push(Param { offset: offset as u32, size: size as u32 });
                }
                Err(INVALID_VALUE) if is_function || is_kernel || !params.is_empty() => {
                    return Some(params);
                }
                _ => return None,
            }
        }
    }
}
