//! `cudatrace export`: a trace in another tool's format.

use std::path::PathBuf;
use std::process::ExitCode;

use cudatrace_analysis::export::{self, Format};
use cudatrace_analysis::pass::Pass;
use cudatrace_trace::text::Escaped;

use crate::console::cannot_write;
use crate::progress::Progress;
use crate::reading::{self, Narrowing, TracePaths};

/// Convert a trace for Perfetto, HolisticTraceAnalysis, a spreadsheet or a query engine
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace export trace --to perfetto -o trace.pftrace
  cudatrace export trace --to chrome -o for-hta
  cudatrace export trace --to parquet -o launches --since 30s")]
pub struct Args {
    #[command(flatten)]
    trace: TracePaths,
    /// The format to write
    #[arg(long, value_name = "FORMAT", value_enum, ignore_case = true)]
    to: Target,
    /// A new file or folder; `-` is stdout
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Target {
    /// One protobuf file, for the Perfetto UI
    Perfetto,
    /// A folder with a JSON file a rank; for one rank, PATH may be a .json file
    Chrome,
    /// One file, a row a launch
    Csv,
    /// A folder partitioned by rank, a row a launch
    Parquet,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = match args.to {
        Target::Perfetto => Format::Perfetto,
        Target::Chrome => Format::Chrome,
        Target::Csv => Format::Csv,
        Target::Parquet => Format::Parquet,
    };
    let selection = args.narrowing.selection();
    let trace = reading::open(&args.trace.paths, &selection)?;
    let progress = Progress::new("exporting");
    let pass = Pass { trace: &trace, selection: &selection, progress: &|done| progress.set(done) };
    let done = export::export(pass, format, &args.output);
    drop(progress);
    let done = done.map_err(|error| cannot_write(&args.output, error))?;

    let plural = if done.launches == 1 { "" } else { "es" };
    let path = args.output.to_string_lossy();
    eprintln!("cudatrace: wrote {} launch{plural} to {}", done.launches, Escaped(&path));
    if done.untimed > 0 && matches!(format, Format::Perfetto | Format::Chrome) {
        eprintln!(
            "cudatrace: warning: no GPU time for {} of them, so only the calls are drawn; `record --timing` gives times",
            done.untimed
        );
    }
    if done.timed_by_events > 0 {
        eprintln!(
            "cudatrace: warning: {} of the GPU times are from events, which can read up to 15 us long",
            done.timed_by_events
        );
    }
    reading::warn_of_losses(&trace);
    Ok(ExitCode::SUCCESS)
}
