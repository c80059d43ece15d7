//! `cudatrace top`: a refreshing view of a running recording.

mod reader;
mod screen;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use cudatrace_analysis::fmt::quoted;
use cudatrace_analysis::top::{By, Line, View, Watch, lay_out, verdict};
use cudatrace_trace::read::{RunChoice, Selection, Trace};
use cudatrace_trace::settings::Expected;

use self::reader::Reader;
use crate::console::{print_verdict, width_of};
use crate::follow::open_when_begun;
use crate::progress::Progress;
use crate::reading::{self, Narrowing, TracePaths};
use crate::system::now_unix_ns;
use crate::values::parse_time;

/// Watch a running job: launch rates, steps, the busiest kernels, memory, failures and stalls
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace record --keep 256M -o trace -- python train.py &
  cudatrace top trace
  cudatrace top trace --by op --rank 0-7
  cudatrace top trace --json

Keys: o switches between kernels and operators; the arrows, PgUp, PgDn, Home and End scroll; q quits.
Without a terminal it prints one frame. It exits 0 whatever it shows; `cudatrace why` gives a verdict.")]
pub struct Args {
    #[command(flatten)]
    trace: TracePaths,
    /// What the busiest are listed by
    #[arg(long, value_name = "KEY", value_enum, ignore_case = true, default_value = "kernel")]
    by: Key,
    /// How far back the rates and the busiest reach
    #[arg(long, value_name = "TIME", value_parser = parse_length, default_value = "10s")]
    window: u64,
    /// The time between two frames
    #[arg(long, value_name = "TIME", value_parser = parse_length, default_value = "500ms")]
    interval: u64,
    /// Print one frame, even on a terminal
    #[arg(long)]
    once: bool,
    /// One frame as one JSON object, with every process, kernel and operator
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Key {
    #[value(alias = "kernels")]
    Kernel,
    /// The innermost PyTorch operator; needs `record --ops`
    #[value(aliases = ["ops", "operator", "operators"])]
    Op,
}

fn parse_length(text: &str) -> Result<u64, Expected> {
    const LEAST_NS: u64 = 1_000_000;
    parse_time(text).ok().filter(|&ns| ns >= LEAST_NS).ok_or(Expected("a time of 1ms or more, such as 500ms or 1m"))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (paths, selection) = (args.trace.paths, args.narrowing.selection());
    let by = match args.by {
        Key::Kernel => By::Kernel,
        Key::Op => By::Operator,
    };
    let is_live = !args.once && !args.json && has_terminal();
    let trace = if is_live { open_when_begun(&paths, &selection)? } else { reading::open(&paths, &selection)? };
    let mut watch = Watch::new(selection.clone(), args.window, why_command(&paths, &selection, &trace));
    if is_live {
        let reader = Reader { paths, selection, trace, watch, interval: Duration::from_nanos(args.interval) };
        // The screen is gone by then, and with it the command to copy.
        let last = screen::show(reader, by)?.filter(|frame| frame.why_command.is_some());
        return print_verdict(&last.map(|frame| text_of(&verdict(&frame, None))).unwrap_or_default(), 0);
    }
    let progress = Progress::new("reading");
    let frame = watch.refresh(&trace, &now_unix_ns, &|done| progress.set(done));
    drop(progress);
    reading::warn_of_losses(&trace);
    let mut view = View { by, width: width_of(io::stdout()), height: None, skipped: 0 };
    let text = if args.json { serde_json::to_string(&frame)? + "\n" } else { text_of(&lay_out(&frame, &mut view)) };
    print_verdict(&text, 0)
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

fn text_of(lines: &[Line]) -> String {
    lines.iter().flat_map(|line| [line.text.trim_end(), "\n"]).collect()
}

/// It leaves out the flags that narrow the trace, since the cause may lie in any rank.
fn why_command(paths: &[PathBuf], selection: &Selection, trace: &Trace) -> String {
    let mut words = vec!["cudatrace why".to_owned()];
    words.extend(paths.iter().map(|path| quoted(&path.to_string_lossy())));
    match (&selection.run, &trace.run) {
        (RunChoice::All, _) => words.push("--run all".to_owned()),
        (RunChoice::Named(_), Some(run)) => words.push(format!("--run {}", quoted(run))),
        _ => {}
    }
    words.join(" ")
}
