//! `top`, in a terminal on running jobs, and in a pipe on finished ones.

mod frames;
mod job;
mod live;
mod screen;
mod terminal;
