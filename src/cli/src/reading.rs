//! What every verb that reads a trace shares: the flags that narrow it, and telling the
//! user what it lacks.

use std::path::Path;

use cudatrace_trace::event::LossKind;
use cudatrace_trace::names::Filter;
use cudatrace_trace::read::{RunChoice, Selection, Trace};
use cudatrace_trace::settings::parse_time;
use cudatrace_trace::text::Escaped;

/// More losses than this are summed up in one line.
const LOSSES_SHOWN: usize = 8;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Narrowing the trace")]
pub struct Narrowing {
    /// Only kernels whose name, symbol or tag contains TEXT; `|` separates alternatives
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,
    /// Only these processes
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only these ranks
    #[arg(long, value_delimiter = ',')]
    rank: Vec<u32>,
    /// Only these streams
    #[arg(long, value_delimiter = ',')]
    stream: Vec<u32>,
    /// Only from this long after each process began, such as 2.5s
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
pub fn open(path: &Path, selection: &Selection) -> anyhow::Result<Trace> {
    let trace = Trace::open(path, selection)?;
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
    Ok(trace)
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
