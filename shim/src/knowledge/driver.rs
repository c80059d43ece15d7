//! The driver that the program uses, and what the shim asks it.

use std::ffi::CString;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use cudatrace_image::abi::cuda::{capture_mode, result};
use cudatrace_image::abi::driver::Functions;
use cudatrace_image::abi::{FunctionSource, ask};
use cudatrace_trace::event::{MAX_ARGUMENT_BYTES, Param};

use crate::loader::objects::{self, Object};
use crate::sys::{Leaked, foreign};

/// A `CUcontext`; 0 for none.
pub type Context = usize;

/// Finds the functions of one of NVIDIA's libraries.
pub struct FunctionFinder<F>(F);

impl<F: Fn(&str) -> Option<usize>> FunctionFinder<F> {
    /// # Safety
    /// `find` gives the address of that library's function of a name, and the finder is used only to fill
    /// a table of that library's functions.
    pub unsafe fn new(find: F) -> Self {
        Self(find)
    }
}

impl<F: Fn(&str) -> Option<usize>> FunctionSource for FunctionFinder<F> {
    fn function<P: Copy>(&self, symbol: &str) -> Option<P> {
        const { assert!(size_of::<P>() == size_of::<usize>()) };
        // SAFETY: a table asks for each function as the type that the headers give it.
        (self.0)(symbol).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}

/// Holds the driver, from the first of its functions that the program calls until it is unloaded.
pub struct DriverSlot {
    driver: Leaked<Driver>,
    /// Set by whoever has told the rest of the shim that there is a driver.
    pub is_announced: AtomicBool,
    unloads: AtomicU64,
}

/// What a `dlclose` has done.
pub enum Unloaded {
    Nothing,
    Others,
    /// With the addresses that it had.
    Driver(Range<usize>),
}

impl DriverSlot {
    pub fn new() -> Self {
        Self { driver: Leaked::none(), is_announced: AtomicBool::new(false), unloads: AtomicU64::new(0) }
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static Driver> {
        self.driver.get()
    }

    #[inline(always)]
    pub fn current_context(&self) -> Context {
        self.get().map_or(0, Driver::current_context)
    }

    /// `function` is one of the driver's. Returns whether there was none before.
    pub fn adopt(&self, function: usize) -> bool {
        if self.get().is_some() {
            return false;
        }
        let driver = self.driver.get_or_init(|| Driver::find(function));
        tracing::debug!("the driver is {}", driver.path.display());
        true
    }

    /// Call this after each `dlclose`.
    pub fn notice_unloads(&self) -> Unloaded {
        let (_, unloads) = objects::changes();
        if self.unloads.swap(unloads, Relaxed) == unloads {
            return Unloaded::Nothing;
        }
        let Some(driver) = self.get().filter(|driver| !driver.is_loaded()) else {
            return Unloaded::Others;
        };
        self.driver.set(None);
        self.is_announced.store(false, Relaxed);
        Unloaded::Driver(driver.span.clone())
    }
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
    fn find(function: usize) -> Self {
        let read = |object: Object<'_>| {
            object.function("cuCtxGetCurrent").or_else(|| object.function("cuDriverGetVersion"))?;
            // SAFETY: an object that has those functions is the driver.
            let call = Functions::find(&unsafe { FunctionFinder::new(|symbol| object.function(symbol)) });
            Some(Self { call, span: object.span(), path: object.path(), name: object.name().to_owned() })
        };
        objects::at(function, read).flatten().or_else(|| objects::find_map(read)).unwrap_or_default()
    }

    fn is_loaded(&self) -> bool {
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
        let mut mode = capture_mode::RELAXED;
        let exchanged = self.call.exchange_capture_mode(&mut mode);
        let result = work();
        let _ = exchanged.and_then(|()| self.call.exchange_capture_mode(&mut mode));
        result
    }

    /// `handle` is a `CUfunction` or a `CUkernel`, here and below.
    pub fn symbol(&self, handle: usize) -> Option<String> {
        let name = ask(|name| self.call.function_name(name, handle));
        let name = name.or_else(|| ask(|name| self.call.kernel_name(name, handle)))?;
        // SAFETY: the driver gives a C string, which lasts as long as the handle.
        unsafe { foreign::text(name) }
    }

    pub fn pointer_attribute(&self, attribute: u32, address: u64) -> Option<u32> {
        ask(|value| self.call.pointer_attributes(1, &attribute, &std::ptr::from_mut(value), address))
    }

    /// The node that a capture has just added to a stream, which is all that the next will depend on.
    pub fn last_captured_node(&self, stream: usize) -> Option<usize> {
        let (mut nodes, mut edges, mut count) = (std::ptr::null(), std::ptr::null(), 0);
        let asked =
            self.call.capture_info_with_edges(stream, &mut 0, &mut 0, &mut 0, &mut nodes, &mut edges, &mut count);
        asked.or_else(|_| self.call.capture_info(stream, &mut 0, &mut 0, &mut 0, &mut nodes, &mut count)).ok()?;
        // SAFETY: the driver gives that many nodes, which stay until the next call on the stream.
        (count == 1).then(|| unsafe { foreign::read(nodes) })?
    }

    pub fn owner(&self, handle: usize) -> Option<usize> {
        ask(|owner| self.call.function_module(owner, handle))
            .or_else(|| ask(|owner| self.call.kernel_library(owner, handle)))
    }

    pub fn params(&self, handle: usize) -> Option<Vec<Param>> {
        type Query = fn(&Functions, usize, usize, &mut usize, &mut usize) -> Result<(), i32>;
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
                Err(result::INVALID_VALUE) if is_function || is_kernel || !params.is_empty() => {
                    return Some(params);
                }
                _ => return None,
            }
        }
    }
}
