//! `cudatrace check`: finds bad pointers, freed tensors, races, and launches that escaped a capture.

use std::process::ExitCode;

use cudatrace_analysis::findings::Detail;

use crate::question::Question;

/// Find uses of freed memory or tensors, races, overrunning copies and escapes from a capture
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace check trace
  cudatrace check --json --kernel scale trace

Freed tensors and races between streams need a recording with --ops; --stacks adds your lines.
Exits 1 for a certain finding, 3 if the trace cannot tell, and otherwise 0.")]
pub struct Args {
    /// Describe every finding, the weak guesses too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    question: Question,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.question.answer(if args.all { Detail::All } else { Detail::Usual }, cudatrace_analysis::check::check)
}
