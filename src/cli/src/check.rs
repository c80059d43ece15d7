//! `cudatrace check`: finds the launches that were given a bad pointer.

use std::process::ExitCode;

use cudatrace_analysis::findings::Detail;

use crate::question::Question;

/// Find launches that were given freed memory or an unknown address
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace check trace
  cudatrace check --json --kernel scale trace

A caching allocator hides tensor frees; for PyTorch, record with PYTORCH_NO_CUDA_MEMORY_CACHING=1.
Exits 1 for a certain finding, 3 if the trace cannot tell, and otherwise 0.")]
pub struct Args {
    #[command(flatten)]
    question: Question,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.question.answer(Detail::Usual, cudatrace_analysis::check::check)
}
