//! The shim and the command under small, awkward C programs, on the stand-in driver.

#[path = "../support/mod.rs"]
mod support;

mod case;
mod streamed;

mod arguments;
mod context;
mod copies;
mod cupti;
mod disturbance;
mod dlsym;
mod fields;
mod gpus;
mod graphs;
mod identity;
mod keep;
mod launches;
mod life;
mod long_jobs;
mod modes;
mod nested;
mod nothing_lost;
mod order;
mod output;
mod ranges;
mod real_function;
mod sampled;
mod scan;
mod settings;
mod snapshot;
