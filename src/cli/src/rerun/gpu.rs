//! The driver, and the first GPU that it shows.

use cudatrace_analysis::snapshot::outcome::Stop;
use cudatrace_image::ComputeCapability;
use cudatrace_image::abi::FunctionSource;
use cudatrace_image::abi::cuda::device_attribute;
use cudatrace_image::abi::driver::Functions;
use cudatrace_trace::{snapshot, status};

pub enum Failure {
    Stopped(Stop),
    BadInput(anyhow::Error),
}

impl Failure {
    pub fn unrestorable(why: impl Into<String>) -> Self {
        Self::Stopped(Stop::Unrestorable(why.into()))
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::BadInput(error)
    }
}

impl From<snapshot::Error> for Failure {
    fn from(error: snapshot::Error) -> Self {
        Self::BadInput(anyhow::Error::new(error).context("cannot read the snapshot"))
    }
}

/// What a driver call wrote, or else that `doing` failed.
pub fn must<T: Default>(doing: &str, call: impl FnOnce(&mut T) -> Result<(), i32>) -> Result<T, Failure> {
    let mut value = T::default();
    let failed = |code| match code {
        -1 => format!("the driver is too old for {doing}"),
        _ => format!("{doing} failed with {}", status::name("cuda", code)),
    };
    call(&mut value).map(|()| value).map_err(|code| Failure::unrestorable(failed(code)))
}

struct Driver(&'static libloading::Library);

impl FunctionSource for Driver {
    fn function<F: Copy>(&self, symbol: &str) -> Option<F> {
        // SAFETY: the table asks for each function as the type that the headers give it, and the library stays.
        unsafe { self.0.get::<F>(symbol.as_bytes()) }.ok().map(|function| *function)
    }
}

pub struct Gpu {
    pub call: Functions,
    pub capability: ComputeCapability,
    pub multiprocessors: u32,
}

impl Gpu {
    pub fn open() -> Result<Self, Failure> {
        // SAFETY: loading the driver is what any CUDA program does.
        let library = unsafe { libloading::Library::new("libcuda.so.1") };
        let library = library.map_err(|error| Failure::unrestorable(format!("there is no CUDA driver: {error}")))?;
        let call = Functions::find(&Driver(Box::leak(Box::new(library))));
        must("starting CUDA", |()| call.initialise(0))?;
        let attribute = |which| must("asking about the GPU", |value| call.device_attribute(value, which, 0));
        let capability = ComputeCapability {
            major: attribute(device_attribute::MAJOR)?,
            minor: attribute(device_attribute::MINOR)?,
        };
        Ok(Self { multiprocessors: attribute(device_attribute::MULTIPROCESSORS)?, capability, call })
    }

    pub fn enter_context(&self) -> Result<(), Failure> {
        let context = must("making a context", |context| self.call.retain_primary(context, 0))?;
        must("making a context", |()| self.call.push_context(context))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.copy(address, bytes.as_ptr() as u64, bytes.len())
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Failure> {
        let mut bytes = vec![0; length];
        self.copy(bytes.as_mut_ptr() as u64, address, length).map(|()| bytes)
    }

    fn copy(&self, to: u64, from: u64, length: usize) -> Result<(), Failure> {
        must("copying its memory", |()| self.call.copy(to, from, length, 0).and_then(|()| self.call.wait_for_stream(0)))
    }
}
