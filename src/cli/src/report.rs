//! `cudatrace report`: where the time went.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use cudatrace_analysis::findings::Detail;
use cudatrace_analysis::memory;
use cudatrace_analysis::output::{self, NewFile};
use cudatrace_analysis::pass::Pass;
use cudatrace_analysis::report::{self, By, Page, Report, Screen, Tables, Topic};
use cudatrace_analysis::stacks::Package;
use cudatrace_analysis::why::why;
use cudatrace_trace::read::Selection;
use cudatrace_trace::text::Escaped;

use crate::console::{cannot_write, width_of};
use crate::postmortem;
use crate::progress::Progress;
use crate::reading::{self, Narrowing, TracePaths};

/// More would push the verdict off a terminal.
const ROWS_ON_A_TERMINAL: usize = 20;

/// Profile a trace: what costs the step its time, GPU use, and kernels by time
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace record --ops --stacks --timing -o trace -- python train.py
  cudatrace report trace
  cudatrace report trace --by op
  cudatrace report trace --by line --inside transformers
  cudatrace report trace --by shape --since 30s
  cudatrace report trace --html report.html")]
pub struct Args {
    #[command(flatten)]
    trace: TracePaths,
    /// What a row of the table is [default: kernel; with --inside, line]
    #[arg(long, value_name = "KEY", value_enum, ignore_case = true)]
    by: Option<Key>,
    /// Let call sites lie in these installed Python packages, such as transformers or torch.optim
    #[arg(long, value_name = "PACKAGE", value_delimiter = ',')]
    inside: Vec<Package>,
    /// One JSON object, with whole names
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// The table, in the columns of nsys's kernel summary
    #[arg(long)]
    csv: bool,
    /// Write a self-contained page with a timeline to this new file; `-` is stdout
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Key {
    Kernel,
    /// A kernel with one grid, block and shared size
    Shape,
    /// The innermost NVTX range
    Range,
    Stream,
    /// A rank, or a process that has none
    Rank,
    /// The line that launched it; needs `record --stacks`
    Line,
    /// The innermost PyTorch operator; needs `record --ops`
    #[value(alias = "ops", alias = "operator")]
    Op,
    /// The class of the innermost `forward`; needs `record --stacks`, and `--ops` for the backward pass
    #[value(alias = "modules")]
    Module,
}

impl From<Key> for By {
    fn from(key: Key) -> Self {
        match key {
            Key::Kernel => Self::Kernel,
            Key::Shape => Self::Shape,
            Key::Range => Self::Range,
            Key::Stream => Self::Stream,
            Key::Rank => Self::Rank,
            Key::Line => Self::Line,
            Key::Op => Self::Op,
            Key::Module => Self::Module,
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selection = args.narrowing.selection();
    let trace = reading::open(&args.trace.paths, &selection)?;
    let is_to_stdout = args.html.as_deref() == Some(Path::new("-"));
    ensure!(!is_to_stdout || !args.json && !args.csv, "stdout cannot take both the page and another format");
    // Made first, so that a name that is taken costs no wait.
    let create = |path| NewFile::create(path).map(|file| (file, path)).map_err(|error| cannot_write(path, error));
    let page = args.html.as_deref().map(create).transpose()?;
    let progress = Progress::new("reading");
    let quiet = Pass { trace: &trace, selection: &selection, progress: &|_| {} };
    let pass = Pass { progress: &|done| progress.set(done), ..quiet };
    let by = args.by.unwrap_or(if args.inside.is_empty() { Key::Kernel } else { Key::Line });
    let (report, tables) = Report::looking_inside(pass, by.into(), &args.inside)?;
    drop(progress);
    if let Some((file, path)) = page {
        write_page(file, quiet, &report, tables, &args.inside).map_err(|error| cannot_write(path, error))?;
        eprintln!("cudatrace: wrote the page to {}", Escaped(&path.to_string_lossy()));
    }

    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        serde_json::to_writer(&mut out, &report).map_err(io::Error::from)?;
        writeln!(out)?;
    } else if args.csv {
        report::write_csv(&mut out, &report)?;
        // The columns have no room for what qualifies them.
        let qualifies = |topic| topic == Topic::Note || topic == Topic::Bound && report.totals.timed == 0;
        for line in report.verdict.iter().filter(|line| qualifies(line.topic)) {
            eprintln!("cudatrace: {}", line.text);
        }
    } else if args.html.is_none() {
        let screen =
            Screen { width: width_of(io::stdout()), rows: io::stdout().is_terminal().then_some(ROWS_ON_A_TERMINAL) };
        report::write_text(&mut out, &report, screen)?;
    }
    out.flush()?;
    reading::warn_of_losses(&trace);
    Ok(ExitCode::SUCCESS)
}

fn write_page(
    mut file: NewFile,
    pass: Pass<'_>,
    report: &Report,
    tables: Tables,
    inside: &[Package],
) -> Result<(), output::Error> {
    let progress = Progress::new("drawing");
    let pass = Pass { progress: &|done| progress.set(done), ..pass };
    // A job that failed has failed in whichever part of it is drawn.
    let whole = Selection { ranks: pass.selection.ranks.clone(), ..Selection::default() };
    let why = why(Pass { selection: &whole, ..pass }, &postmortem::gather(pass.trace), Detail::Usual)?;
    let held = memory::memory(pass)?;
    let held = (!held.processes.is_empty()).then(|| memory::to_text(&held, Detail::Usual));
    report::write_html(&mut file.out, pass, Page { report, tables, inside, why: &why, memory: held.as_deref() })?;
    Ok(file.finish()?)
}
