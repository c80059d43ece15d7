//! `why`, `check` and the pointers in `show`, through the real command.

#[path = "../support/mod.rs"]
mod support;

mod answer;
mod cases;
mod causes;
mod core_file;
mod dumps;
mod endings;
mod errors;
mod faults;
mod first_release;
mod hangs;
mod joins;
mod matching;
mod memory;
mod mistakes;
mod model;
mod novelty;
mod pointers;
mod postmortem;
mod programs;
mod races;
mod recorded;
mod statuses;
mod story;
mod tensors;
mod torch;
mod values;
