//! Bytes to kernels: fatbins, cubins, PTX and kernel names.
#![forbid(unsafe_code)]

pub mod names;
