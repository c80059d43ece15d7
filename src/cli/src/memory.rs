//! `cudatrace memory`: says who holds the GPU's memory, and what grows.

use std::process::ExitCode;

use cudatrace_analysis::findings::Detail;
use cudatrace_analysis::memory::{MemoryReport, memory, to_text};

use crate::question::Question;

/// Say who holds GPU memory at the peak and at the end, and what grows each step
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace record --ops --stacks -o trace -- python train.py
  cudatrace memory trace
  cudatrace memory --json --rank 3 trace

With --ops it counts PyTorch's tensors, and otherwise CUDA's allocations; --stacks gives your lines.
Exits 3 if the trace holds no allocation, and otherwise 0.")]
pub struct Args {
    /// List every holder and every process
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    question: Question,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let detail = if args.all { Detail::All } else { Detail::Usual };
    args.question.answer_with(memory, |report| to_text(report, detail), MemoryReport::exit_code)
}
