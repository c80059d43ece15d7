//! How every answer words numbers and things, and fits text to a terminal. The units that the live
//! log needs too are in [`cudatrace_trace::text`].

mod events;
mod flags;
mod quantities;
mod shell;
mod width;

pub use events::{after_launch, call_parts, note_line, process_name, process_on_host, process_title, program, shape};
pub use flags::narrowing;
pub use quantities::{
    counted, exact_bytes, growth, index3, kernel_count, listed, mean_time, number, percent, rank_list, signed_time,
    time,
};
pub use shell::quoted;
pub use width::{clipped, elided, head, renamed, width, wrapped};
