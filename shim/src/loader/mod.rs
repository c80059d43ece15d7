//! The dynamic loader: what is loaded, which function a caller meant, and `dlsym` itself.

pub mod dlsym;
pub mod objects;
pub mod recent;
pub mod route;
mod symbols;
