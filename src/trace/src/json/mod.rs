//! Events as JSON Lines, written and read.

#[cfg(feature = "read")]
mod parse;
mod render;

#[cfg(feature = "read")]
pub(crate) use parse::{Line, Parsed, ParsedLaunch, parse_line};
pub use render::Renderer;
