//! What every verb that reads a trace shares: the flags that narrow it, and telling the
//! user what it lacks.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use cudatrace_trace::event::LossKind;
use cudatrace_trace::names::Filter;
use cudatrace_trace::read::{RunChoice, Selection, Trace};
use cudatrace_trace::text::Escaped;

use crate::system::allow_many_files;
use crate::values::{parse_span, parse_time};

/// More losses than this are summed up in one line.
const LOSSES_SHOWN: usize = 8;
const ABSENT_SHOWN: usize = 8;

#[derive(Debug, clap::Args)]
pub struct TracePaths {
    /// A recording folder, one file of it, a JSON Lines log or a tarball; several are read as one
    #[arg(value_name = "TRACE", required = true)]
    pub paths: Vec<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Narrowing the trace")]
pub struct Narrowing {
    /// Only kernels whose name, symbol or tag contains TEXT; `|` separates alternatives
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,
    /// Only these processes
    #[arg(long, value_delimiter = ',', value_parser = parse_span::<u32>)]
    pid: Vec<RangeInclusive<u32>>,
    /// Only these ranks, such as 0-3,8
    #[arg(long, value_delimiter = ',', value_parser = parse_span::<u32>)]
    rank: Vec<RangeInclusive<u32>>,
    /// Only these streams
    #[arg(long, value_delimiter = ',', value_parser = parse_span::<u32>)]
    stream: Vec<RangeInclusive<u32>>,
    /// Only from this long after each process began, such as 2.5s or 1m30s
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<u64>,
    /// Only up to this long after each process began
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<u64>,
    /// Only inside NVTX ranges whose name contains TEXT; `profiler` is cudaProfilerStart to Stop
    #[arg(long, value_name = "TEXT")]
    range: Option<String>,
    /// The run to read where the trace holds several [default: the newest]
    #[arg(long, value_name = "NAME|all")]
    run: Option<String>,
}

impl Narrowing {
    pub fn selection(&self) -> Selection {
        Selection {
            run: match self.run.as_deref() {
                None => RunChoice::Newest,
                Some("all") => RunChoice::All,
                Some(name) => RunChoice::Named(name.to_owned()),
            },
            pids: self.pid.clone(),
            ranks: self.rank.clone(),
            kernel: self.kernel.as_deref().and_then(Filter::parse),
            streams: self.stream.clone(),
            since_ns: self.since,
            until_ns: self.until,
            range: self.range.clone(),
        }
    }
}

/// Opens a trace, and says which runs and files are left out of it.
pub fn open(paths: &[PathBuf], selection: &Selection) -> anyhow::Result<Trace> {
    allow_many_files();
    let trace = Trace::open_all(paths, selection)?;
    if let (Some(run), RunChoice::Newest, [_, ..]) = (&trace.run, &selection.run, &trace.other_runs[..]) {
        let others = trace.other_runs.join(", ");
        eprintln!(
            "cudatrace: reading the newest run, {}; --run chooses all or one of: {}",
            Escaped(run),
            Escaped(&others)
        );
    }
    for error in &trace.unreadable {
        eprintln!("cudatrace: warning: left out {error}");
    }
    warn_of_absent("rank", &selection.ranks, trace.sources.iter().map(|source| source.process.rank.unwrap_or(0)));
    warn_of_absent("pid", &selection.pids, trace.sources.iter().map(|source| source.process.pid));
    if selection.since_ns.zip(selection.until_ns).is_some_and(|(since, until)| since > until) {
        eprintln!("cudatrace: warning: --since is later than --until, so no launch is left");
    }
    Ok(trace)
}

/// An answer about ranks 0 to 7 must not seem to cover one that left no trace.
fn warn_of_absent(what: &str, wanted: &[RangeInclusive<u32>], present: impl Iterator<Item = u32>) {
    let present: BTreeSet<u32> = present.collect();
    let absent = wanted.iter().cloned().flatten().filter(|number| !present.contains(number));
    let mut absent: Vec<_> = absent.take(ABSENT_SHOWN + 1).map(|number| number.to_string()).collect();
    if let Some(more) = absent.get_mut(ABSENT_SHOWN) {
        "...".clone_into(more);
    }
    if !absent.is_empty() {
        eprintln!("cudatrace: warning: no process that is read has {what} {}", absent.join(", "));
    }
}

/// Says what the trace lacks. Call it after reading, which is when damage is found.
pub fn warn_of_losses(trace: &Trace) {
    let losses = trace.sources.iter().flat_map(|source| source.losses().into_iter().map(move |loss| (source, loss)));
    let mut losses: Vec<_> = losses.collect();
    losses.sort_by_key(|(_, loss)| loss.kind == LossKind::Evicted);
    for (source, loss) in losses.iter().take(LOSSES_SHOWN) {
        let place = match loss.kind {
            LossKind::Damaged => source.path.display().to_string(),
            _ => format!("pid {}", source.process.pid),
        };
        let count = loss.count.map(|count| format!(" of {count}")).unwrap_or_default();
        eprintln!("cudatrace: warning: {}: loss{count}: {}", Escaped(&place), Escaped(&loss.reason));
    }
    if losses.len() > LOSSES_SHOWN {
        eprintln!("cudatrace: warning: {} more losses; `cudatrace show` lists them", losses.len() - LOSSES_SHOWN);
    }
}
