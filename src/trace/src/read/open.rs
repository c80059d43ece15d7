//! Finds a trace's processes and chooses among its runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::{Cause, Error, RunChoice, Selection, Source, jsonl};
use crate::format::{EXTENSION, MAGIC};

/// The name of the run made of processes that belong to none.
const UNNAMED: &str = "unnamed";

#[derive(Debug)]
pub struct Trace {
    /// The selected processes, by rank and then by start. Empty only for a log without lines.
    pub sources: Vec<Source>,
    /// The run that was chosen, unless all were.
    pub run: Option<String>,
    /// The runs that were left out, newest first. Tell the user of them.
    pub other_runs: Vec<String>,
    /// Files in the folder that could not be read, so the trace is not whole. Tell the user.
    pub unreadable: Vec<Error>,
}

impl Trace {
    /// `-` reads a JSON Lines log from standard input.
    pub fn open(path: &Path, selection: &Selection) -> Result<Self, Error> {
        let mut trace = Self { sources: Vec::new(), run: None, other_runs: Vec::new(), unreadable: Vec::new() };
        if path.is_dir() {
            trace.add_folder(path)?;
        } else {
            trace.sources = open_file(path).map_err(|cause| cause.at(path))?;
        }
        trace.choose_run(&selection.run).map_err(|cause| cause.at(path))?;
        trace.choose_processes(selection).map_err(|cause| cause.at(path))?;
        Ok(trace)
    }

    fn add_folder(&mut self, folder: &Path) -> Result<(), Error> {
        let mut paths = Vec::new();
        list_recordings(folder, &mut paths).map_err(|error| Cause::Io(error).at(folder))?;
        paths.sort();
        for path in paths {
            match Source::of_file(&path) {
                Ok(source) => self.sources.push(source),
                Err(cause @ Cause::NewerVersion(_)) => return Err(cause.at(path)),
                Err(cause) => self.unreadable.push(cause.at(path)),
            }
        }
        // Folders copied together may hold one process twice; the longer copy is the later one.
        self.sources.sort_by(|a, b| a.process.key.cmp(&b.process.key).then(b.stored_len().cmp(&a.stored_len())));
        self.sources.dedup_by(|a, b| a.process.key == b.process.key);
        if self.sources.is_empty() {
            return Err(self.unreadable.drain(..).next().unwrap_or(Cause::EmptyFolder.at(folder)));
        }
        Ok(())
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

/// Subfolders count, since `%h` in the output path and copying hosts' folders together make them.
fn list_recordings(folder: &Path, paths: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            list_recordings(&path, paths)?;
        } else if path.extension().is_some_and(|extension| extension == EXTENSION) {
            paths.push(path);
        }
    }
    Ok(())
}

fn open_file(path: &Path) -> Result<Vec<Source>, Cause> {
    let input: Box<dyn Read> = if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut input = BufReader::with_capacity(1 << 16, input);
    let is_recording = input.fill_buf()?.starts_with(&MAGIC[..4]) || path.extension().is_some_and(|e| e == EXTENSION);
    match (is_recording, path.is_file()) {
        (true, true) => Ok(vec![Source::of_file(path)?]),
        (true, false) => Err(io::Error::other("a recording cannot be read from a pipe; give its path").into()),
        (false, _) => jsonl::import(path, input),
    }
}
