//! Loads a kernel, and launches it as the original was.

use std::ffi::CString;

use cudatrace_analysis::snapshot::outcome::Stop;
use cudatrace_image::Code;
use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{
    LaunchAttribute, LaunchAttributeValue, LaunchConfig, function_attribute, launch_attribute,
};
use cudatrace_trace::event::Shape;

use super::gpu::{Failure, Gpu, must};

pub struct Loaded<'a> {
    gpu: &'a Gpu,
    shape: &'a Shape,
    module: usize,
    function: usize,
    events: [usize; 2],
}

fn c_name(name: &str) -> CString {
    CString::new(name).unwrap_or_default()
}

impl<'a> Loaded<'a> {
    pub fn new(gpu: &'a Gpu, code: &Code, shape: &'a Shape, attributes: &[(u32, i32)]) -> Result<Self, Failure> {
        let (call, image) = (&gpu.call, [&code.bytes[..], &[0]].concat());
        let symbol = c_name(shape.kernel.facts.symbol.as_deref().unwrap_or_default());
        let module = must("loading its code", |module| call.load_module(module, image.as_ptr()))?;
        let function = must("loading its code", |function| call.module_function(function, module, symbol.as_ptr()))?;
        let current = |which| ask(|value| call.function_attribute(value, which, function));
        // One that is fixed in the code cannot be set. If another is refused, so is the launch that needs it.
        for &(which, value) in attributes.iter().filter(|&&(which, value)| current(which) != Some(value)) {
            let _ = call.set_function_attribute(function, which, value);
        }
        let shared = i32::try_from(shape.shared_bytes).unwrap_or(i32::MAX);
        if current(function_attribute::MAX_DYNAMIC_SHARED).is_some_and(|most| most < shared) {
            let _ = call.set_function_attribute(function, function_attribute::MAX_DYNAMIC_SHARED, shared);
        }
        let event = || must("making an event", |event| call.create_event(event, 0));
        Ok(Self { gpu, shape, module, function, events: [event()?, event()?] })
    }

    /// Its address and its size.
    pub fn variable(&self, name: &str) -> Option<(u64, u64)> {
        let (mut bytes, name) = (0, c_name(name));
        ask(|address| self.gpu.call.module_variable(address, &mut bytes, self.module, name.as_ptr()))
            .map(|it| (it, bytes))
    }

    /// Waits for it to end, and returns the nanoseconds that it took.
    pub fn launch(&self, packed: &[u8]) -> Result<Option<u64>, Failure> {
        let (call, shape, [start, end]) = (&self.gpu.call, self.shape, self.events);
        let arguments = Vec::from_iter(shape.kernel.arguments(Some(packed)).filter_map(|it| Some(it.bytes?.as_ptr())));
        let attribute = |id, words: [u32; 3]| {
            let mut value = LaunchAttributeValue::default();
            value.words[..3].copy_from_slice(&words);
            LaunchAttribute { id, value }
        };
        let cluster = shape.cluster.map(|dims| attribute(launch_attribute::CLUSTER, dims));
        let cooperative = shape.cooperative.then(|| attribute(launch_attribute::COOPERATIVE, [1, 0, 0]));
        let attributes = Vec::from_iter(cluster.into_iter().chain(cooperative));
        let config = LaunchConfig {
            grid: shape.grid,
            block: shape.block,
            shared_bytes: shape.shared_bytes.try_into().unwrap_or(u32::MAX),
            stream: 0,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as u32,
        };
        let _ = call.record_event(start, 0);
        let launched = call.launch_configured(&config, self.function, arguments.as_ptr(), std::ptr::null());
        let _ = call.record_event(end, 0);
        // Under a tool that makes launches wait, the launch's own call gives the fault as well.
        call.wait_for_stream(0).map_err(|code| Failure::Stopped(Stop::Faulted(code)))?;
        match launched {
            Err(-1) => must("launching it", |()| launched)?,
            _ => launched.map_err(|code| Failure::Stopped(Stop::Refused(code)))?,
        }
        Ok(ask(|time| call.elapsed_time(time, start, end)).map(|milliseconds| (milliseconds * 1e6) as u64))
    }
}
