//! The C interfaces of CUDA, CUPTI, NVTX and NCCL: their structs, constants and functions, declared as types.
//!
//! Each declaration also gives its name in NVIDIA's headers, so that a test can hold it against them.

pub mod cuda;
pub mod cupti;
mod declare;
pub mod driver;
mod library;
pub mod nccl;
pub mod nvtx;

pub use declare::{ConstantFacts, FieldFacts, FunctionFacts, FunctionSource, StructFacts, ask};
pub use library::Library;
