//! `cudatrace show`: prints a trace's launches, all processes merged by the wall clock.

mod json;
mod merge;
mod pick;
mod printer;
mod reader;
mod text;

use std::cell::RefCell;
use std::io::{self, BufWriter, Write};
use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::rc::Rc;

use cudatrace_analysis::stacks::Symbolizer;
use cudatrace_trace::event::{Event, LaunchId, Process};
use cudatrace_trace::read::Selection;
use cudatrace_trace::settings::NameStyle;

use self::merge::{Merge, Step, entry_at};
use self::pick::{Picker, Wanted};
use self::printer::Printer;
use self::reader::Reader;
use crate::follow::Follower;
use crate::reading::{self, Narrowing, TracePaths};
use crate::values::parse_span;

/// Print the launches of a trace
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace show trace --last 20
  cudatrace show trace --kernel gemm --rank 3 --json
  cudatrace show trace --follow

In text, a graph's kernels are listed at its first replay only, unless --all, --kernel, --id,
--failed or --last asks for them. A pointer is followed by its allocation and offset, such as
[alloc 3+512], and under --ops by its tensor. A launch recorded with --stacks has its call site.
Under --scan it has the buffers that it changed, with their hashes and counts of NaN and Inf.
--id gives its whole stack, its operators with their inputs, all of its buffers, and its structs whole:
by field where the binary was built with -g, or else as words.")]
pub struct Args {
    #[command(flatten)]
    trace: TracePaths,
    /// One JSON object a line, for every kind of event
    #[arg(long)]
    json: bool,
    /// Only the launches with these ids, such as 5-9,12; a graph launch's id brings its kernels
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_span::<LaunchId>)]
    id: Vec<RangeInclusive<LaunchId>>,
    /// Only launches and other calls that returned an error
    #[arg(long)]
    failed: bool,
    /// Only the last N launches
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Go on printing as a running job launches, until all its processes are gone
    #[arg(short, long)]
    follow: bool,
    /// Also copies, waits, allocations, ranges, loads, and the kernels of every graph replay
    #[arg(long)]
    all: bool,
    /// How text spells kernel names
    #[arg(long, value_name = "short|full", default_value = "short", value_parser = NameStyle::parse)]
    names: NameStyle,
    #[command(flatten)]
    narrowing: Narrowing,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selection = args.narrowing.selection();
    let (mut trace, mut follower) = if args.follow {
        let (trace, follower) = Follower::open(&args.trace.paths, &selection)?;
        (trace, Some(follower))
    } else {
        (reading::open(&args.trace.paths, &selection)?, None)
    };
    // With `--all`, the notes are printed wherever they fall.
    let mut reader = Reader::new(&selection, if args.all { &[] } else { &args.id }, args.follow);
    let mut listing = Listing::new(&args, &selection);
    if let Some(count) = args.last {
        listing.picker.keep_last(count, &trace, &mut reader, args.follow)?;
    }
    reader.explains_pointers = !args.json;
    let mut merge = Merge::new(args.follow);
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut lines = String::new();
    loop {
        merge.drain(&trace.sources, &mut reader, |place, step| {
            lines.clear();
            listing.add(&mut lines, place, step);
            Ok(out.write_all(lines.as_bytes())?)
        })?;
        out.flush()?;
        let is_live = merge.is_live();
        if !follower.as_mut().is_some_and(|follower| follower.wait(&mut trace, is_live)) {
            break;
        }
    }
    if !listing.has_launch {
        let is_narrowed = listing.picker.asks_for_kernels() || selection.narrows_events();
        let what = if is_narrowed { "that matches" } else { "at all" };
        eprintln!("cudatrace: the trace holds no launch {what}");
    }
    reading::warn_of_losses(&trace);
    Ok(ExitCode::SUCCESS)
}

struct Listing<'a> {
    args: &'a Args,
    picker: Picker,
    /// By the place of their process in the trace.
    printers: Vec<Option<Box<dyn Printer>>>,
    has_launch: bool,
    /// Shared, since ranks run the same binaries.
    symbolizer: Rc<RefCell<Symbolizer>>,
}

impl<'a> Listing<'a> {
    fn new(args: &'a Args, selection: &Selection) -> Self {
        let picker = Picker::new(Wanted {
            kernel: selection.kernel.clone(),
            ids: args.id.clone(),
            failed: args.failed,
            all_notes: args.all,
            all_losses: args.json,
        });
        Self { args, picker, printers: Vec::new(), has_launch: false, symbolizer: Rc::default() }
    }

    fn add(&mut self, out: &mut String, place: usize, step: Step<'_>) {
        match step {
            Step::Begin(process) => {
                let printer = self.printer(out, process);
                *entry_at(&mut self.printers, place) = Some(printer);
            }
            Step::Event(event) => {
                let Some(printer) = &mut self.printers[place] else {
                    return;
                };
                printer.observe(event);
                self.picker.pick(place, event, |event| {
                    self.has_launch |= matches!(event, Event::Launch(_));
                    printer.print(out, event);
                });
            }
            Step::Skipped(event) => {
                if let Some(printer) = &mut self.printers[place] {
                    printer.observe(event);
                }
            }
            Step::End => self.printers[place] = None,
        }
    }

    fn printer(&self, out: &mut String, process: &Process) -> Box<dyn Printer> {
        if self.args.json {
            return Box::new(json::Json::begin(out, process));
        }
        let style = text::Style {
            names: self.args.names,
            all_notes: self.args.all,
            all_replays: self.args.all || self.picker.asks_for_kernels(),
            whole_stacks: !self.args.id.is_empty(),
        };
        Box::new(text::Text::new(process, style, self.symbolizer.clone()))
    }
}
