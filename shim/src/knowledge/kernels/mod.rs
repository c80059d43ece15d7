//! Which kernel a host pointer or handle stands for. A kernel is an image and a symbol, never a name alone.

mod image;
mod registry;
mod resolve;

pub use image::Image;
pub use registry::{Symbol, Table, abandon_registry, with_registry};
pub use resolve::{KernelQuery, Kernels, ResolvedKernel, symbol_hash};
