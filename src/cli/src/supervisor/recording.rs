//! What is done with a recording once the program has ended.
//!
//! Thousands of commands may share the folder, so only our own processes' files are opened.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cudatrace_analysis::findings::{Detail, Finding, Kind};
use cudatrace_analysis::fmt;
use cudatrace_analysis::pass::Pass;
use cudatrace_analysis::report::{self, By, Report};
use cudatrace_analysis::why::why;
use cudatrace_trace::amend;
use cudatrace_trace::event::{Body, CommandEnd, LossKind, Note};
use cudatrace_trace::format::EXTENSION;
use cudatrace_trace::read::{Selection, Source, Trace};
use cudatrace_trace::settings::expand_path;
use cudatrace_trace::text::{Bytes, Escaped};

use super::job::Job;
use super::signals::Signals;
use crate::console::width_of;
use crate::progress::Progress;
use crate::{postmortem, reading, snapshots};

/// From this size, compacting and summing up take long enough for the user to be told of them.
const LONG_BYTES: u64 = 64 << 20;

/// The files of the processes that one command started on this host.
pub struct Recording(Trace);

impl Recording {
    /// Without `pids`, every process of the run on this host counts.
    pub fn find(pattern: &Path, job: &Job, pids: Option<&BTreeSet<u32>>) -> Self {
        let mut trace = Trace { run: Some(job.run.clone()), ..Trace::default() };
        let is_ours = |pid| pids.is_none_or(|pids| pids.contains(&pid));
        let files = folders(pattern).into_iter().flat_map(|folder| entries(&folder));
        for path in files.filter(|path| pid_in_name(path).is_some_and(is_ours)) {
            match Trace::open(&path, &Selection::default()) {
                Ok(own) => trace.sources.extend(
                    own.sources
                        .into_iter()
                        .filter(|source| source.process.host == job.host && source.process.run == trace.run),
                ),
                Err(error) => eprintln!("cudatrace: warning: cannot read {error}"),
            }
        }
        trace.sources.sort_by_key(|source| (source.process.rank, source.process.start_unix_ns));
        Self(trace)
    }

    pub fn is_empty(&self) -> bool {
        self.0.sources.is_empty()
    }

    /// Compacts and sums up. The recording is whole without either, so a signal cuts them short.
    pub fn finish(&self, job: &Job, end: CommandEnd, exit_code: u8, signals: &Signals) {
        postmortem::save(&self.0);
        self.save_end(end);
        let faulted = self.0.sources.iter().find(|source| postmortem::has_dumped(source));
        let has_time = self.compact(signals);
        let place = format!("cudatrace: the recording is in {}\n", self.place());
        // Having written a dump, the driver can drop the error.
        let warning = faulted.filter(|_| exit_code == 0).map_or(String::new(), |source| {
            format!(
                "cudatrace: WARNING: the GPU FAULTED in pid {}, though the program exited with 0; do not trust its results\n",
                source.process.pid
            )
        });
        signals.exit_when_told(exit_code, format!("{place}{warning}"));
        if !has_time || !self.summarise(job, exit_code != 0 || faulted.is_some()) {
            eprint!("{place}");
        }
        eprint!("{warning}");
    }

    /// A file that is still being written, is damaged or cannot be amended goes without; compacting it says so.
    fn save_end(&self, end: CommandEnd) {
        let is_whole = |source: &Source| {
            let is_damage = |note: &Note| matches!(&note.body, Body::Loss(loss) if loss.kind == LossKind::Damaged);
            source.events(&Selection::default()).is_ok_and(|events| !events.declared().iter().any(is_damage))
        };
        for source in self.0.sources.iter().filter(|source| !source.is_running() && is_whole(source)) {
            let time_ns = end.unix_ns.saturating_sub(source.process.start_unix_ns);
            let _ = amend::append_note(&source.path, &Note { time_ns, ..Note::bare(Body::CommandEnd(end)) });
        }
    }

    fn stored_len(&self) -> u64 {
        self.0.sources.iter().map(Source::stored_len).sum()
    }

    fn is_long(&self) -> bool {
        self.stored_len() >= LONG_BYTES
    }

    /// False if we were told to end. Each file is then as it was, or wholly compacted.
    fn compact(&self, signals: &Signals) -> bool {
        let (all, mut before) = (self.stored_len(), 0);
        if self.is_long() {
            eprintln!("cudatrace: compacting {}; Ctrl-C skips that, and leaves the recording whole", Bytes(all));
        }
        let progress = Progress::new("compacting").or_lines(self.is_long());
        for source in &self.0.sources {
            let mut watch = |share: f64| {
                progress.set((before as f64 + share * source.stored_len() as f64) / all.max(1) as f64);
                if signals.told_to_end() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            let remark = match (!source.is_running()).then(|| amend::compact_while(&source.path, &mut watch)) {
                None => Some(format!("pid {} is still running, and still recording", source.process.pid)),
                Some(Ok(())) => None,
                Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => return false,
                Some(Err(error)) => {
                    Some(format!("warning: {} is left uncompacted: {error}", Escaped(&source.path.to_string_lossy())))
                }
            };
            if let Some(remark) = remark {
                progress.suspend(|| eprintln!("cudatrace: {remark}"));
            }
            before += source.stored_len();
        }
        !signals.told_to_end()
    }

    fn summarise(&self, job: &Job, has_failed: bool) -> bool {
        let (trace, progress) = (&self.0, Progress::new("summing up").or_lines(self.is_long()));
        let selection = &Selection::default();
        let report = Report::of(Pass { trace, selection, progress: &|done| progress.set(done) }, By::Kernel);
        drop(progress);
        let progress = Progress::new("looking for faults").or_lines(self.is_long());
        let pass = Pass { trace, selection, progress: &|done| progress.set(done) };
        let is_suspect = has_failed || report.as_ref().is_ok_and(|report| report.has_unsuccessful_call);
        // A NaN, or ranks that disagree, fail no call.
        let ranks = trace.sources.iter().filter(|source| source.process.rank.is_some()).count();
        let may_hide_one = ranks > 1 || trace.sources.iter().any(|source| !source.process.modes.scan.is_off());
        let answer = (is_suspect || may_hide_one).then(|| why(pass, &postmortem::gather(trace), Detail::Opening).ok());
        let counts = |first: &Finding| !first.may_be_harmless && (is_suspect || first.certain);
        let answer = answer.flatten().filter(|answer| answer.findings.first().is_some_and(counts));
        drop(progress);
        let report = match report {
            Ok(report) => report,
            Err(error) => {
                eprintln!("cudatrace: warning: cannot read {error}");
                return false;
            }
        };
        let (totals, place) = (report.totals, self.place());
        let size = |source: &Source| source.path.metadata().map_or(0, |found| found.len());
        let losses = trace.sources.iter().map(|source| source.losses().len() as u64);
        // A launch that faults later is not a failed one, so a zero would read as an all-clear.
        let is_misleading = totals.failed == 0 && (has_failed || answer.is_some());
        let failed = if is_misleading { String::new() } else { format!("{} failed, ", totals.failed) };
        eprintln!(
            "cudatrace: recorded {} ({failed}{}) of {} in {place} ({})",
            counted(totals.launches, "launch", "launches"),
            counted(losses.sum(), "loss", "losses"),
            counted(trace.sources.len() as u64, "process", "processes"),
            Bytes(trace.sources.iter().map(size).sum()),
        );
        reading::warn_of_losses(trace);
        self.list_snapshots();
        // One rank says the rest for all, but for what only another's own trace shows.
        let is_spokesman = !(job.is_shared && job.rank.is_some_and(|rank| rank > 0));
        let (lines, verb) = match answer {
            Some(answer) if is_spokesman || answer.findings[0].kind != Kind::JobFailed => {
                (answer.to_text(Detail::Opening), "why")
            }
            None if is_spokesman && totals.launches > 0 => {
                let mut summary = Vec::new();
                let _ = report::write_summary(&mut summary, &report, width_of(io::stderr()));
                (String::from_utf8_lossy(&summary).into_owned(), if has_failed { "why" } else { "report" })
            }
            _ => return true,
        };
        eprintln!("{lines}cudatrace: next, `cudatrace {verb} {place}` or `cudatrace show {place} --last 20`");
        true
    }

    fn list_snapshots(&self) {
        let of_source = |source: &Source| {
            let (folder, start) = (source.path.parent().unwrap_or(Path::new(".")), format!("{}-", source.process.key));
            let is_own =
                move |path: &PathBuf| path.file_name().is_some_and(|it| it.as_bytes().starts_with(start.as_bytes()));
            snapshots::in_folder(folder).into_iter().filter(is_own)
        };
        let asked = self.0.sources.iter().filter(|source| source.process.modes.snapshot.is_some());
        let all = Vec::from_iter(asked.flat_map(of_source));
        if let Some(first) = all.first() {
            let (count, first) = (counted(all.len() as u64, "snapshot", "snapshots"), quoted(&first.to_string_lossy()));
            eprintln!("cudatrace: took {count}; `cudatrace rerun {first}` runs one alone");
        }
    }

    /// The folder that holds all the files, as it would be typed here.
    fn place(&self) -> String {
        let paths = || self.0.sources.iter().map(|source| &source.path);
        let mut folders = paths().take(1).flat_map(|path| path.ancestors().skip(1));
        let folder = folders.find(|folder| paths().all(|path| path.starts_with(folder)));
        let folder = folder.unwrap_or(Path::new("/"));
        let here = std::env::current_dir().ok();
        let relative = here.and_then(|here| folder.strip_prefix(here).ok());
        quoted(&relative.unwrap_or(folder).to_string_lossy())
    }
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn quoted(path: &str) -> String {
    match path {
        "" => ".".to_owned(),
        _ if path.starts_with('-') => fmt::quoted(&format!("./{path}")),
        _ => fmt::quoted(path),
    }
}

/// A process's file is named `HOST-PID-SALT.ctrace`.
fn pid_in_name(path: &Path) -> Option<u32> {
    path.extension().filter(|extension| *extension == EXTENSION)?;
    path.file_stem()?.to_str()?.rsplit('-').nth(1)?.parse().ok()
}

/// The folders that `pattern` can have stood for: each process has its own pid, and may have been
/// given its rank by a launcher below us.
fn folders(pattern: &Path) -> Vec<PathBuf> {
    pattern.iter().fold(vec![PathBuf::new()], |found, part| {
        let [one, other] = [(1, "a"), (2, "b")].map(|(n, host)| expand_path(part.as_ref(), n, host, Some(n)));
        if one == other {
            return found.iter().map(|folder| folder.join(&one)).collect();
        }
        let (one, other) = (one.as_os_str().as_bytes(), other.as_os_str().as_bytes());
        let fixed = one.iter().zip(other).take_while(|(a, b)| a == b).count();
        let fits = |name: &OsStr| name.as_bytes().starts_with(&one[..fixed]);
        let below = found.iter().flat_map(|folder| entries(folder));
        below.filter(|path| path.file_name().is_some_and(fits)).collect()
    })
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}
