//! `--follow`: waits for a job's first process, and watches for its later ones.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::bail;
use cudatrace_trace::read::{RunChoice, Selection, Source, Trace, holds_recording};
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
    pub fn open(paths: &'a [PathBuf], selection: &Selection) -> anyhow::Result<(Trace, Self)> {
        for path in paths {
            await_process(path, selection);
        }
        let mut trace = reading::open(paths, selection)?;
        if let Some(source) = trace.sources.iter().find(|source| !source.is_in_place()) {
            let cure = if source.is_recording() { "a packed one cannot grow" } else { "follow a log with `tail -f`" };
            bail!("{}: --follow needs a recording; {cure}", Escaped(&source.path.to_string_lossy()));
        }
        trace.sources.retain(is_ready);
        let follower = Self {
            paths,
            selection: Selection {
                run: trace.run.clone().map_or(RunChoice::All, RunChoice::Named),
                ..selection.clone()
            },
            next_scan: Instant::now(),
        };
        Ok((trace, follower))
    }

    /// Pauses, and adds any new processes to `trace`. False once there is nothing to wait for.
    pub fn wait(&mut self, trace: &mut Trace, is_live: bool) -> bool {
        sleep(PAUSE);
        if is_live && Instant::now() < self.next_scan {
            return true;
        }
        let began = Instant::now();
        // What cannot be read now is most likely being created, and is tried again.
        let found = Trace::open_all(self.paths, &self.selection).map_or(Vec::new(), |now| now.sources);
        // Thousands of files take a while, and may be on a file system that others need.
        self.next_scan = Instant::now() + 20 * began.elapsed();
        let known: HashSet<_> = trace.sources.iter().map(|s| s.process.key.clone()).collect();
        let new = found.into_iter().filter(|s| !known.contains(&s.process.key));
        let (ready, starting): (Vec<_>, Vec<_>) = new.partition(is_ready);
        let has_more = is_live || !ready.is_empty() || !starting.is_empty();
        trace.sources.extend(ready);
        has_more
    }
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
