//! Following a job: waits for a job's first process, and watches for its later ones.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::bail;
use cudatrace_trace::read::{Cause, RunChoice, Selection, Source, Trace, holds_recording};
use cudatrace_trace::text::Escaped;

use crate::reading;

const PAUSE: Duration = Duration::from_millis(100);
/// How long a job that was started a moment ago may take to make its folder or fill in a file.
const GRACE: Duration = Duration::from_secs(2);

pub struct Follower<'a> {
    paths: &'a [PathBuf],
    /// Held to the run that was the newest at the start.
    selection: Selection,
    next_scan: Instant,
}

impl<'a> Follower<'a> {
    /// Waits for the first process, and refuses a trace that cannot grow.
    pub fn open(paths: &'a [PathBuf], selection: &Selection) -> anyhow::Result<(Trace, Self)> {
        for path in paths {
            await_process(path, selection);
        }
        let mut trace = reading::open(paths, selection)?;
        if let Some(source) = trace.sources.iter().find(|source| !source.is_in_place()) {
            let cure = if source.is_recording() { "a packed one cannot grow" } else { "follow a log with `tail -f`" };
            bail!("{}: --follow needs a recording; {cure}", Escaped(&source.path.to_string_lossy()));
        }
        let follower = Self::of(&mut trace, paths, selection);
        Ok((trace, follower))
    }

    /// The processes that are not ready are taken out of `trace`, to come back when they are.
    pub fn of(trace: &mut Trace, paths: &'a [PathBuf], selection: &Selection) -> Self {
        trace.sources.retain(is_ready);
        let run = trace.run.clone().map_or(RunChoice::All, RunChoice::Named);
        Self { paths, selection: Selection { run, ..selection.clone() }, next_scan: Instant::now() }
    }

    /// Pauses, and adds any new processes to `trace`. False once there is nothing to wait for.
    pub fn wait(&mut self, trace: &mut Trace, is_live: bool) -> bool {
        sleep(PAUSE);
        if is_live && !self.is_due() {
            return true;
        }
        self.scan(trace) || is_live
    }

    /// Thousands of files take a while, and may be on a file system that others need.
    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_scan
    }

    /// Adds new processes at the end of `trace`, and brings what it lacks up to date. True if some
    /// process was new, or is starting.
    pub fn scan(&mut self, trace: &mut Trace) -> bool {
        let began = Instant::now();
        let found = Trace::open_all(self.paths, &self.selection);
        self.next_scan = Instant::now() + 20 * began.elapsed();
        // What cannot be read now is most likely being created, and is tried again.
        let Ok(found) = found else { return false };
        let keys = trace.sources.iter().map(|source| source.process.key.clone());
        let places: HashMap<_, _> = keys.zip(0_usize..).collect();
        let mut has_more = found.unreadable.iter().any(|error| matches!(error.cause, Cause::Starting));
        for source in found.sources {
            match places.get(&source.process.key) {
                // A worker's rank can depend on the others that there are.
                Some(&place) => trace.sources[place].process = source.process,
                None => {
                    has_more = true;
                    trace.sources.extend(Some(source).filter(is_ready));
                }
            }
        }
        (trace.missing_ranks, trace.unreadable, trace.other_runs) =
            (found.missing_ranks, found.unreadable, found.other_runs);
        has_more
    }
}

/// Opens a trace once a process has begun to record into each of its folders, other than those of logs.
pub fn open_when_begun(paths: &[PathBuf], selection: &Selection) -> anyhow::Result<Trace> {
    let holds_logs = |path| holds_recording(path).is_ok_and(|holds| !holds) && Trace::open(path, selection).is_ok();
    for path in paths.iter().filter(|path| !holds_logs(path)) {
        await_process(path, selection);
    }
    reading::open(paths, selection)
}

/// A process that has only just made its file has not yet said who it is.
fn is_ready(source: &Source) -> bool {
    source.process.pid != 0 || !source.is_running()
}

/// Returns when `path` can be opened, or is past hope.
fn await_process(path: &Path, selection: &Selection) {
    let (mut hopeful_since, mut has_told) = (Instant::now(), false);
    // Opening a log would use up a pipe.
    while path != Path::new("-") && (path.is_dir() || !path.exists()) {
        if holds_recording(path).is_ok_and(|holds| !holds) {
            hopeful_since = Instant::now();
            if !std::mem::replace(&mut has_told, true) {
                eprintln!("cudatrace: waiting for a process to record into {}", path.display());
            }
        } else if Trace::open(path, selection).is_ok_and(|trace| trace.sources.iter().any(is_ready))
            || hopeful_since.elapsed() > GRACE
        {
            return;
        }
        sleep(PAUSE);
    }
}
