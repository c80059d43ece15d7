//! `cudatrace why`: says what went wrong with a job.

use std::process::ExitCode;

use cudatrace_analysis::findings::Detail;

use crate::postmortem;
use crate::question::Question;

/// Say why a job failed or hangs: the launch, its line and the cause
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace record -o trace --marks --stacks -- python train.py
  cudatrace why trace
  cudatrace why --json --rank 3 trace

It works on a running job too; record with --marks to see where the GPU stands.
Exits 0 if it found nothing, 1 for an error, a hang or a stall, and 3 if the trace cannot tell,
as when the command failed and no CUDA call explains it.")]
pub struct Args {
    /// Describe every candidate, finding and process
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    question: Question,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let detail = if args.all { Detail::All } else { Detail::Usual };
    args.question.answer(detail, |pass| {
        postmortem::save(pass.trace);
        cudatrace_analysis::why::why(pass, &postmortem::gather(pass.trace), detail)
    })
}
