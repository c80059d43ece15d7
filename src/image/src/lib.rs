//! Bytes to kernels: fatbins, cubins, PTX and kernel names.
//!
//! The shim asks an [`Index`] for one kernel of a loaded module. The command lists a file's
//! [`modules`] and reads each entry with a [`Decoder`]. `docs/images.md` describes the formats.
#![forbid(unsafe_code)]

pub mod abi;
mod arch;
mod bytes;
mod calls;
mod code;
mod cubin;
mod decode;
mod entry;
mod error;
mod fatbin;
mod host;
mod index;
mod kernel;
mod list;
mod measure;
pub mod names;
mod ptx;

pub use arch::{Arch, ComputeCapability};
pub use code::Code;
pub use decode::Decoder;
pub use entry::Entry;
pub use error::Error;
pub use fatbin::Wrapper;
pub use host::{Module, modules};
pub use index::Index;
pub use kernel::{Kernel, KernelInfo, Needs, Param, Table};
pub use measure::measure;

/// The most that one entry may decompress to.
const MAX_ENTRY_BYTES: usize = 1 << 30;
/// CUDA's own limit on one kernel's parameters.
const MAX_PARAM_BYTES: u32 = 32_764;
