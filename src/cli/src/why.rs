//! `cudatrace why`: names the launch that faulted, failed or is stuck.

use std::process::ExitCode;

use crate::postmortem;
use crate::question::Question;

/// Name the launch that faulted, was rejected or is stuck
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace record -o trace --fault-dump --stacks -- python train.py
  cudatrace why trace
  cudatrace why --json --rank 3 trace

It works on a running job too; record with --marks to see where the GPU stands.
Exits 0 for a healthy run, 1 for an error or a hang, and 3 if the trace cannot tell.")]
pub struct Args {
    #[command(flatten)]
    question: Question,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.question.answer(|pass| {
        postmortem::save(pass.trace);
        cudatrace_analysis::why::why(pass, &postmortem::gather(pass.trace))
    })
}
