//! `cudatrace run`: traces a program, with a live log as the default output.

use std::process::ExitCode;

use crate::supervisor::{self, DefaultOutput, Flags};

/// Run a program and log its launches as they happen
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace run -- ./app
  cudatrace run --kernel gemm -o launches.jsonl -- python train.py

Without -o, the log is text on stderr.")]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(supervisor::trace(&args.flags, DefaultOutput::LiveLog))
}
