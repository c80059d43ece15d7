//! Events as JSON Lines, written and read.

mod parse;
mod render;

pub(crate) use parse::{Line, Parsed, ParsedLaunch, parse_line};
pub use render::Renderer;
