//! `cudatrace rerun`: runs a snapshot's launch alone.

mod gpu;
mod launch;
mod layout;
mod memory;
mod stage;
mod watchdog;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use cudatrace_analysis::snapshot::outcome::{Outcome, Run, Stop, Trials};
use cudatrace_analysis::snapshot::{Call, buffers};
use cudatrace_image::{Code, ComputeCapability};
use cudatrace_trace::event::Dim3;
use cudatrace_trace::settings::{Expected, parse_size};
use cudatrace_trace::snapshot::Snapshot;
use cudatrace_trace::text::Escaped;

use crate::console::print_verdict;
use crate::snapshots;
use crate::values::parse_time;
use gpu::{Failure, Gpu};
use stage::Stage;

/// A result that differs is run so many times, to tell chance from a rule.
const RUNS_TO_EXPLAIN: usize = 4;

/// Run a snapshot's launch alone, and compare its result with the original's
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace record -o trace --snapshot 38 -- python train.py
  cudatrace rerun trace
  compute-sanitizer cudatrace rerun trace/node1-4242-9f3a-38.cusnap
  cudatrace rerun trace --arg stride=256 --image fixed.cubin --repeat 10

A snapshot holds machine code, and this runs it on your GPU: rerun only files whose author you trust.
Exits 0 for the same result, or if a changed launch now ends; 1 for a different result, a fault or a time-out;
and 3 if the launch cannot be restored faithfully.")]
pub struct Args {
    /// A snapshot, or a recording's folder that holds one
    file: PathBuf,
    /// Restore the memory and run it so many times, which shows a kernel that is not deterministic
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: std::num::NonZeroUsize,
    /// Give up on a run after this long; 0 for never
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_limit)]
    time_limit: u64,
    /// Take the kernel from this cubin, PTX, fatbin or binary instead
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Set an argument by its number from 0 (4=1024), a struct's field (stride=256, 0.stride=256),
    /// or bytes of a struct (0+24:i64=256)
    #[arg(long, value_name = "WHICH=VALUE")]
    arg: Vec<String>,
    /// Another grid, such as 64 or 8,8
    #[arg(long, value_name = "X,Y,Z", value_parser = parse_dims)]
    grid: Option<Dim3>,
    /// Another block
    #[arg(long, value_name = "X,Y,Z", value_parser = parse_dims)]
    block: Option<Dim3>,
    /// Another size of dynamic shared memory
    #[arg(long, value_name = "SIZE", value_parser = parse_shared)]
    shared: Option<u64>,
    /// One JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limit: snapshots::Limit,
}

fn parse_limit(text: &str) -> Result<u64, Expected> {
    parse_time(text).map_err(|_| Expected("a time such as 10s or 2m, or 0 for no limit"))
}

fn parse_shared(text: &str) -> Result<u64, Expected> {
    text.trim().parse::<u32>().map(u64::from).or_else(|_| parse_size(text))
}

/// `64`, `8,8`, `(8, 8, 1)` or `8x8`.
fn parse_dims(text: &str) -> Result<Dim3, Expected> {
    let parts = text.trim_matches(['(', ')', ' ']).split([',', 'x', 'X', ' ']).filter(|part| !part.is_empty());
    match Result::<Vec<u32>, _>::from_iter(parts.map(str::parse)).as_deref() {
        Ok(&[x]) => Ok([x, 1, 1]),
        Ok(&[x, y]) => Ok([x, y, 1]),
        Ok(&[x, y, z]) => Ok([x, y, z]),
        _ => Err(Expected("one to three numbers, such as 64 or 8,8")),
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    layout::choose_first();
    let (snapshot, mut call) = snapshots::open(&args.file, &args.limit)?;
    for text in &args.arg {
        call.edit(text).map_err(|why| anyhow!("--arg {}: {why}", Escaped(text)))?;
    }
    let (shape, before) = (&mut call.shape, &snapshot.before);
    (shape.grid, shape.block) = (args.grid.unwrap_or(shape.grid), args.block.unwrap_or(shape.block));
    shape.shared_bytes = args.shared.unwrap_or(shape.shared_bytes);
    let is_reshaped = (shape.grid, shape.block, shape.shared_bytes) != (before.grid, before.block, before.shared_bytes);
    let mut trials =
        Trials { is_edited: is_reshaped || call.args != before.args || args.image.is_some(), ..Trials::default() };

    let buffers = buffers(&snapshot, &call.shape.kernel);
    let answer = |trials: &Trials| {
        let outcome = Outcome::of(&snapshot, &call, &buffers, trials);
        let text = if args.json { serde_json::to_string(&outcome)? + "\n" } else { outcome.to_string() };
        print_verdict(&text, outcome.verdict.exit_code())
    };
    match try_all(&args, &snapshot, &call, &mut trials, &|trials| drop(answer(trials))) {
        Ok(()) => {}
        Err(Failure::Stopped(stop)) => trials.stop = Some(stop),
        Err(Failure::BadInput(error)) => return Err(error),
    }
    answer(&trials)
}

fn try_all(
    args: &Args,
    snapshot: &Snapshot,
    call: &Call,
    trials: &mut Trials,
    answer: &(dyn Fn(&Trials) + Sync),
) -> Result<(), Failure> {
    let before = &snapshot.before;
    if !before.obstacles.is_empty() {
        return Err(Failure::unrestorable(before.obstacles.join("; ")));
    }
    let other = args.image.as_ref().map(|path| read_image(path).map(|bytes| (path, bytes))).transpose()?;
    let gpu = Gpu::open()?;
    let code = match other {
        Some((path, bytes)) => rebuilt(&bytes, call, gpu.capability).with_context(|| cannot_use(path))?,
        None => original(snapshot, gpu.capability)?,
    };
    let own = ([gpu.capability.major, gpu.capability.minor], gpu.multiprocessors);
    if let Some(([major, minor], count)) = before.compute_capability.zip(before.multiprocessors).filter(|it| *it != own)
    {
        trials.doubts.push(format!("the original ran on another kind of GPU: sm_{major}{minor}, with {count} SMs"));
    }
    let stage = Stage::new(&gpu, snapshot, call, &code, &mut trials.doubts)?;
    let run = |trials: &Trials, padding| {
        let give_up = || answer(&Trials { stop: Some(Stop::TimedOut(args.time_limit)), ..trials.clone() });
        stage.restore(padding)?;
        let kernel_ns = watchdog::guard(args.time_limit, give_up, || stage.launch())?;
        stage.examine(padding, kernel_ns)
    };
    let is_unexplained = |trials: &Trials| {
        let first = &trials.runs[0];
        !trials.is_edited && trials.runs.iter().all(|run: &Run| run.differs() && run.hash == first.hash)
    };
    while trials.runs.len() < args.repeat.get() || trials.runs.len() < RUNS_TO_EXPLAIN && is_unexplained(trials) {
        trials.runs.push(run(trials, 0)?);
    }
    if is_unexplained(trials) {
        trials.reads_beside = run(trials, 0x5a).map_or(true, |run| run.hash != trials.runs[0].hash);
    }
    Ok(())
}

fn cannot_use(path: &Path) -> String {
    format!("cannot use --image {}", Escaped(&path.to_string_lossy()))
}

fn read_image(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| cannot_use(path))
}

fn original(snapshot: &Snapshot, device: ComputeCapability) -> Result<Code, Failure> {
    let symbol = snapshot.before.kernel.symbol.as_deref().unwrap_or_default();
    let code = Code::in_file(&snapshot.image()?.unwrap_or_default(), symbol, None);
    let code = code.map_err(|error| anyhow!("the snapshot is damaged: its code cannot be read: {error}"))?;
    if !has_sizes(&code, snapshot.before.kernel.layout.iter().flat_map(|it| &it.params).map(|it| it.size)) {
        return Err(anyhow!("the snapshot is damaged: its arguments are not those that its code takes").into());
    }
    if !code.runs_on(device) {
        let (arch, ComputeCapability { major, minor }) = (code.arch(), device);
        let why = format!("its code is for {arch}, and this GPU is sm_{major}{minor}; --image takes another build");
        return Err(Failure::unrestorable(why));
    }
    Ok(code)
}

fn rebuilt(file: &[u8], call: &Call, device: ComputeCapability) -> anyhow::Result<Code> {
    let kernel = &call.shape.kernel;
    let symbol = kernel.facts.symbol.as_deref().unwrap_or_default();
    let code = Code::in_file(file, symbol, Some(device)).with_context(|| format!("looking for {}", Escaped(symbol)))?;
    if !code.runs_on(device) {
        bail!("its code is for {}, and this GPU is sm_{}{}", code.arch(), device.major, device.minor);
    } else if !has_sizes(&code, kernel.params().iter().map(|it| it.size)) {
        bail!("its kernel's parameters have other sizes than the snapshot's arguments");
    }
    Ok(code)
}

/// The driver reads as many bytes of each argument as the code says.
fn has_sizes(code: &Code, sizes: impl Iterator<Item = u32>) -> bool {
    code.info.params.as_ref().is_ok_and(|params| params.iter().map(|it| it.size).eq(sizes))
}
