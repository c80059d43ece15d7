//! `cudatrace diff`: what changed between two runs, and which rank left the others.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use cudatrace_analysis::diff::{self, Condition, Question, Verdict};
use cudatrace_analysis::pass::Pass;

use crate::console::print_verdict;
use crate::progress::Progress;
use crate::reading::{self, Narrowing};

const EXAMPLES: &str = "Examples:
  cudatrace diff before after
  cudatrace diff before after --fail-on added,replaced,time=5%
  cudatrace diff --ranks job

Exit status: 0 for no change, 1 for a change, 2 for unreadable input, 3 where too much is missing to say.";

/// Say what changed between two runs, or which rank left the others
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The earlier run and the later, or with --ranks all parts of one job. Each is a recording folder, one file
    /// of it, a JSON Lines log or a tarball
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// Compare the ranks of one job with each other
    #[arg(long)]
    ranks: bool,
    /// Exit 1 only for these: any, process, status, replaced, removed, added, moved, reordered, grid, block,
    /// shared, attributes, scalar, struct, layout, registers, code, data, environment, launches[=N|N%], time[=N%] [default: any]
    #[arg(long, value_name = "WHAT", value_delimiter = ',', conflicts_with = "ranks")]
    fail_on: Vec<Condition>,
    /// Also compare the numbers inside structs, and arguments of no known type, such as Triton's
    #[arg(long, conflicts_with = "ranks")]
    structs: bool,
    /// List every change or group, not only what fits a screen
    #[arg(long)]
    all: bool,
    /// One JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    narrowing: Narrowing,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selection = args.narrowing.selection();
    let open = |paths| reading::open(paths, &selection);
    let (a, b) = match args.traces.len() {
        _ if args.ranks => (open(&args.traces)?, None),
        2 => (open(&args.traces[..1])?, Some(open(&args.traces[1..])?)),
        1 => bail!("a second trace is required, or --ranks to compare one job's ranks"),
        count => bail!("diff compares two traces and was given {count}; name each run's folder, or add --ranks"),
    };
    let progress = Progress::new("comparing");
    let on_progress = &|done| progress.set(done);
    let (verdict, answer) = if let Some(b) = &b {
        let question = Question { selection: &selection, conditions: &args.fail_on, structs: args.structs };
        let diff = diff::compare([&a, b], question, on_progress)?;
        (diff.verdict, args.render(&diff, |all| diff.text(all))?)
    } else {
        let diff = diff::compare_ranks(Pass { trace: &a, selection: &selection, progress: on_progress })?;
        (diff.verdict, args.render(&diff, |all| diff.text(all))?)
    };
    drop(progress);
    [&a].into_iter().chain(&b).for_each(reading::warn_of_losses);
    let code = match verdict {
        Verdict::Pass => 0,
        Verdict::Fail => 1,
        Verdict::Inconclusive => 3,
    };
    print_verdict(&answer, code)
}

impl Args {
    fn render(&self, diff: &impl serde::Serialize, text: impl Fn(bool) -> String) -> serde_json::Result<String> {
        Ok(if self.json { serde_json::to_string(diff)? + "\n" } else { text(self.all) })
    }
}
