//! What an image says about its kernels.

use crate::{Arch, Error};

/// Where one parameter lies in a kernel's argument buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    pub offset: u32,
    pub size: u32,
}

/// One kernel as built for one architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    pub arch: Arch,
    /// In the order of declaration.
    pub params: Result<Vec<Param>, Error>,
    /// For each thread. From a cubin only.
    pub registers: Option<u32>,
    /// From a cubin only. From sm_90 it includes what the system reserves.
    pub static_shared_bytes: Option<u32>,
    /// The most threads in a block, where the kernel has launch bounds.
    pub max_threads: Option<u32>,
    /// Of the kernel's machine code. From a cubin only, and only through an [`Index`](crate::Index).
    pub code_hash: Option<u64>,
    /// Whether its code can reach the device runtime's kernel or graph launch. Only an
    /// [`Index`](crate::Index) works this out.
    pub may_launch_from_device: bool,
    /// Whether its code can reach a failed `assert`; `None` where the image does not tell. A bare `trap` does not
    /// count, since CUDA gives it another error. Only an [`Index`](crate::Index) works this out.
    pub can_assert: Option<bool>,
    /// The C types that its PTX gives its parameters, or else empty. Only an [`Index`](crate::Index) works this
    /// out, and only where the symbol is not mangled.
    pub param_types: Vec<Option<&'static str>>,
}

/// What a kernel uses besides its arguments and the memory that they reach.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// The `__device__`, `__constant__` and `__managed__` variables of its module.
    pub variables: Vec<String>,
    /// Textures or surfaces.
    pub textures: bool,
    pub function_pointers: bool,
}

/// A kernel and its symbol.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub symbol: String,
    pub info: KernelInfo,
    /// Of a PTX kernel's parameters, whose offsets depend on the device that it is compiled for.
    pub(crate) alignments: Vec<u32>,
}

impl Kernel {
    /// Its symbol does not give its parameters' types.
    pub(crate) fn is_unmangled(&self) -> bool {
        !self.symbol.contains("_Z")
    }

    /// A kernel without parameters, of which nothing else is known yet.
    pub(crate) fn new(symbol: &[u8], arch: Arch, budget: &mut Budget) -> Result<Kernel, Error> {
        budget.spend(size_of::<Kernel>() + symbol.len())?;
        Ok(Kernel {
            symbol: match str::from_utf8(symbol) {
                Ok(symbol) => symbol.to_owned(),
                Err(_) => String::from_utf8_lossy(symbol).into_owned(),
            },
            info: KernelInfo {
                arch,
                params: Ok(Vec::new()),
                registers: None,
                static_shared_bytes: None,
                max_threads: None,
                code_hash: None,
                may_launch_from_device: false,
                can_assert: None,
                param_types: Vec::new(),
            },
            alignments: Vec::new(),
        })
    }
}

/// The kernels of one cubin or PTX text.
#[derive(Clone, Debug, Default)]
pub struct Table {
    /// `None` for a kind of code that cannot be read.
    pub arch: Option<Arch>,
    pub kernels: Vec<Kernel>,
    /// Why `kernels` is empty or incomplete.
    pub error: Option<Error>,
}

/// Whether to look at the kernels' code as well as at their declarations.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Declarations,
    Code,
}

/// The memory that kernel tables may still take. A few compressed bytes can declare millions of
/// kernels; the largest real entries need under a hundredth of this.
#[derive(Debug)]
pub(crate) struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Budget(64 << 20)
    }
}

impl Budget {
    pub fn spend(&mut self, bytes: usize) -> Result<(), Error> {
        self.0 = self.0.checked_sub(bytes).ok_or(Error::TooManyKernels)?;
        Ok(())
    }
}
