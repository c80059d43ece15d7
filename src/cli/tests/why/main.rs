//! `why`, `check` and the pointers in `show`, through the real command.

#[path = "../support/mod.rs"]
mod support;

mod answer;
mod core_file;
mod dumps;
mod errors;
mod faults;
mod hangs;
mod matching;
mod model;
mod pointers;
mod postmortem;
mod programs;
mod recorded;
mod story;
