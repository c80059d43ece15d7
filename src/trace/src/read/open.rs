//! Opens a trace, and chooses among its runs and processes.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::files::Found;
use super::{Cause, Error, RunChoice, Selection, Source, job};

/// The name of the run made of processes that belong to none.
const UNNAMED: &str = "unnamed";

#[derive(Debug, Default)]
pub struct Trace {
    /// The selected processes, by rank and then by start. Empty only for a log without lines.
    pub sources: Vec<Source>,
    /// The run that was chosen, unless all were.
    pub run: Option<String>,
    /// The runs that were left out, newest first. Tell the user of them.
    pub other_runs: Vec<String>,
    /// Files that could not be read, so the trace is not whole. Tell the user.
    pub unreadable: Vec<Error>,
    /// The selected ranks of the job that left no trace, in rising order, so that it is not whole.
    pub missing_ranks: Vec<u32>,
    /// The user chose some processes, by a flag or by naming one file.
    pub is_part_of_a_job: bool,
}

impl Trace {
    /// `path` is a folder, a tar archive, one file of a recording or a log; `-` is standard input.
    pub fn open(path: &Path, selection: &Selection) -> Result<Self, Error> {
        Self::of(Found::at(path).map_err(|cause| cause.at(path))?, path, selection)
    }

    /// Opens several as one trace, as if they lay in one folder.
    pub fn open_all(paths: &[PathBuf], selection: &Selection) -> Result<Self, Error> {
        let mut found = Found::default();
        for path in paths {
            match Found::at(path) {
                Err(Cause::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                    return Err(Cause::Io(error).at(path));
                }
                outcome => found.add(path, outcome),
            }
        }
        Self::of(found, paths.first().map_or(Path::new(""), PathBuf::as_path), selection)
    }

    /// `path` stands for the whole in errors.
    fn of(Found { sources, mut unreadable }: Found, path: &Path, selection: &Selection) -> Result<Self, Error> {
        let is_fatal = |error: &Error| sources.is_empty() || matches!(error.cause, Cause::NewerVersion(_));
        if let Some(at) = unreadable.iter().position(is_fatal) {
            return Err(unreadable.swap_remove(at));
        }
        let mut trace = Self { sources, unreadable, ..Self::default() };
        trace.drop_copies();
        job::settle(trace.sources.iter_mut().map(|source| &mut source.process));
        trace.choose_run(&selection.run).map_err(|cause| cause.at(path))?;
        // Whoever names one process's file, or its pid, is not asking about the others.
        let is_one_file = matches!(&trace.sources[..], [only] if only.path == path && only.is_recording());
        if !is_one_file && selection.pids.is_empty() {
            trace.missing_ranks = trace.find_missing_ranks(selection);
        }
        trace.is_part_of_a_job = is_one_file || !selection.pids.is_empty() || !selection.ranks.is_empty();
        trace.choose_processes(selection).map_err(|cause| cause.at(path))?;
        Ok(trace)
    }

    /// For each source, which start of its job's workers it belongs to, from 0. One `record` around a
    /// torchrun that restarts them makes one run of several.
    pub fn attempts(&self) -> Vec<usize> {
        match self.run {
            Some(_) => job::attempts(&Vec::from_iter(self.sources.iter().map(|source| &*source.process))),
            None => vec![0; self.sources.len()],
        }
    }

    fn find_missing_ranks(&self, selection: &Selection) -> Vec<u32> {
        let attempts = self.attempts();
        let last = attempts.iter().max();
        let sources = self.sources.iter().zip(&attempts).filter(|&(_, attempt)| Some(attempt) == last);
        let processes = Vec::from_iter(sources.map(|(source, _)| &*source.process));
        job::missing_ranks(&processes, |rank| selection.keeps_rank(rank))
    }

    /// Folders copied together may hold one process twice. The longer copy of a recording is the
    /// later one, and a recording holds all that a log made from it does.
    fn drop_copies(&mut self) {
        let worth = |source: &Source| (source.is_recording(), source.stored_len());
        let mut places = BTreeMap::new();
        for mut source in std::mem::take(&mut self.sources) {
            let place = *places.entry(source.process.key.clone()).or_insert(self.sources.len());
            let Some(kept) = self.sources.get_mut(place) else {
                self.sources.push(source);
                continue;
            };
            if worth(&source) > worth(kept) {
                std::mem::swap(kept, &mut source);
            }
            if !kept.is_recording() && (worth(&source) != worth(kept) || source.process != kept.process) {
                self.unreadable.push(Cause::SplitLog(kept.path.clone()).at(source.path));
            }
        }
    }

    fn choose_run(&mut self, choice: &RunChoice) -> Result<(), Cause> {
        fn run_of(source: &Source) -> &str {
            source.process.run.as_deref().unwrap_or(UNNAMED)
        }
        let mut starts = BTreeMap::new();
        for source in &self.sources {
            let start = starts.entry(run_of(source).to_owned()).or_insert(0);
            *start = source.process.start_unix_ns.max(*start);
        }
        let mut runs: Vec<String> = starts.keys().cloned().collect();
        runs.sort_by_key(|run| std::cmp::Reverse(starts[run]));
        let chosen = match choice {
            RunChoice::All => return Ok(()),
            RunChoice::Newest if runs.is_empty() => return Ok(()),
            RunChoice::Newest => 0,
            RunChoice::Named(name) => runs
                .iter()
                .position(|run| run == name)
                .ok_or_else(|| Cause::NoMatch(format!("no run is named {name}; the runs are {}", runs.join(", "))))?,
        };
        let run = runs.remove(chosen);
        self.sources.retain(|source| run_of(source) == run);
        (self.run, self.other_runs) = (Some(run), runs);
        Ok(())
    }

    fn choose_processes(&mut self, selection: &Selection) -> Result<(), Cause> {
        self.sources.sort_by_key(|source| (source.process.rank, source.process.start_unix_ns, source.process.pid));
        if !self.sources.is_empty() && !self.sources.iter().any(|source| selection.keeps_process(&source.process)) {
            let describe =
                |source: &Source| format!("pid {} (rank {})", source.process.pid, source.process.rank.unwrap_or(0));
            let mut present: Vec<String> = self.sources.iter().take(8).map(describe).collect();
            present.extend((self.sources.len() > 8).then(|| format!("{} more", self.sources.len() - 8)));
            return Err(Cause::NoMatch(format!("no process has that pid and rank; there is {}", present.join(", "))));
        }
        self.sources.retain(|source| selection.keeps_process(&source.process));
        Ok(())
    }
}
