//! `cudatrace record`: `run`, with a recording as its default output.

use std::process::ExitCode;

use crate::supervisor::{self, DefaultOutput, Flags};

/// Run a program and record its launches, for the other commands to read
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace record -- python train.py
  cudatrace record -o trace --keep 256M --marks -- ./server
  srun cudatrace record -o /shared/trace -- python train.py

Without -o, the recording is a new folder named after CMD and the time.")]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(supervisor::trace(&args.flags, DefaultOutput::Recording))
}
