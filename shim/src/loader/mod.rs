//! The dynamic loader: what is loaded, what it defines, and which function a caller meant.

pub mod elf;
pub mod lookup;
pub mod objects;
pub mod recent;
pub mod route;
mod symbols;
