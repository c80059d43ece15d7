//! `cudatrace inspect`: the kernels in a binary, without running it.

mod input;
mod parallel;
mod render;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use cudatrace_analysis::snapshot::Listing;
use cudatrace_image::names::Filter;
use cudatrace_image::{Error, Module, Table};
use cudatrace_trace::text::Escaped;

use crate::console::print_verdict;
use crate::progress::Progress;
use crate::snapshots;
use input::Input;
use parallel::Task;
use render::{Place, Renderer};

/// List the kernels in a binary, or what a snapshot holds, without running it
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cudatrace inspect ./app
  cudatrace inspect k.ptx --kernel 'vector_add<float, unsigned int>'
  cudatrace inspect libcublas.so.13 --json | jq -r .arch | sort -u")]
pub struct Args {
    /// An executable, shared library, object, archive, fatbin, cubin, PTX or snapshot file
    file: PathBuf,
    /// Print one JSON object for each kernel in each cubin or PTX
    #[arg(long)]
    json: bool,
    /// Keep only kernels whose name, symbol or tag contains TEXT; spaces are ignored, and |
    /// separates alternatives
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,
    #[command(flatten)]
    limit: snapshots::Limit,
}

/// Lists all that is readable, even in a damaged file, which then gives exit 2.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if snapshots::is_snapshot(&args.file) || !snapshots::in_folder(&args.file).is_empty() {
        let (snapshot, call) = snapshots::open(&args.file, &args.limit)?;
        let listing = Listing::of(&snapshot, &call);
        return print_verdict(
            &if args.json { serde_json::to_string(&listing)? + "\n" } else { listing.to_string() },
            0,
        );
    }
    let context = || format!("cannot read {}", Escaped(&args.file.to_string_lossy()));
    let input = Input::open(&args.file).with_context(context)?;
    let modules = cudatrace_image::modules(&input).with_context(context)?;
    let tasks = Task::all(&modules);

    let filter = args.kernel.as_deref().and_then(Filter::parse);
    let renderer = Renderer::new(args.json, filter);
    let mut out = BufWriter::with_capacity(256 << 10, io::stdout().lock());
    let mut tally = Tally::new(&args.file);
    let (mut done, total) = (0, tasks.iter().map(Task::size).sum::<u64>());
    let shares_terminal = io::stdout().is_terminal();
    let prepare = |table: &Table| renderer.prepare(table);
    parallel::read_in_order(&tasks, &prepare, |task, tables| {
        let place = Place::of(task.module_number, task.module);
        for table in &tables {
            tally.listed += if shares_terminal {
                // The bar has to be off the screen while lines are written.
                tally.progress.suspend(|| {
                    let listed = renderer.write(&mut out, place, table)?;
                    out.flush().map(|()| listed)
                })?
            } else {
                renderer.write(&mut out, place, table)?
            };
            tally.note_table(place, task.entry.number, table);
        }
        done += task.size();
        tally.progress.set(done as f64 / total as f64);
        io::Result::Ok(())
    })?;
    out.flush()?;
    Ok(tally.finish(&modules))
}

/// What has been read and what has not, which decides the closing words and the exit code.
struct Tally {
    file: String,
    progress: Progress,
    tables_read: usize,
    kernels: usize,
    listed: usize,
    skipped: bool,
    damaged: bool,
}

impl Tally {
    fn new(file: &Path) -> Tally {
        Tally {
            file: file.display().to_string(),
            progress: Progress::new("reading"),
            tables_read: 0,
            kernels: 0,
            listed: 0,
            skipped: false,
            damaged: false,
        }
    }

    fn note_table(&mut self, place: Place, entry: usize, table: &Table) {
        self.kernels += table.kernels.len();
        self.tables_read += usize::from(table.error.is_none() || !table.kernels.is_empty());
        if let Some(error) = &table.error {
            let arch = table.arch.map(|arch| format!(" ({arch})"));
            let extent = if table.kernels.is_empty() { "" } else { "the rest of " };
            let what = format!("{extent}entry {entry}{}", arch.unwrap_or_default());
            self.report(&format!("{place}: skipped {what}"), error);
        }
        for kernel in &table.kernels {
            if let Err(error) = &kernel.info.params {
                self.report(&format!("{place}: no layout for {}", kernel.symbol), error);
            }
        }
    }

    fn report(&mut self, what: &str, error: &Error) {
        self.skipped = true;
        self.damaged |= error.is_damage();
        self.say(&format!("{what}: {error}"));
    }

    fn say(&self, message: &str) {
        let (file, message) = (Escaped(&self.file), Escaped(message));
        // With stderr gone there is nowhere left to complain.
        let write = || _ = writeln!(io::stderr(), "cudatrace: {file}: {message}");
        self.progress.suspend(write);
    }

    fn finish(mut self, modules: &[Module]) -> ExitCode {
        for (number, module) in (1..).zip(modules) {
            if let Some(error) = &module.error {
                self.report(&Place::of(number, module).to_string(), error);
            }
        }
        if self.damaged || self.skipped && self.tables_read == 0 {
            return ExitCode::from(crate::exit::BAD_INPUT);
        }
        match (self.kernels, self.listed) {
            (0, _) => self.say("no CUDA kernels found"),
            (kernels, 0) => self.say(&format!("--kernel matches none of {kernels} kernels")),
            _ => {}
        }
        ExitCode::SUCCESS
    }
}
