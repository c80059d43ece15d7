//! The live log: text or JSON Lines, each line written whole as its call returns.

mod log;
mod writer;

pub use log::Log;
pub use writer::LineWriter;
