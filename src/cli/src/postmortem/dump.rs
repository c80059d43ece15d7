//! Finds a process's fault dump.

use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cudatrace_analysis::dump;
use cudatrace_trace::event::{Body, Event, Fault, Note, Process};
use cudatrace_trace::read::{Selection, Source, Trace};
use cudatrace_trace::settings::ArgMode;

/// File times are coarser than a process's start, and may come from a file server's clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// A dump under a fixed name that is this much newer than a trace is a later run's.
const LATER_RUN: Duration = Duration::from_secs(60);

/// What the dump of one of a trace's processes says, or why it cannot be used. `None` if it left none.
pub fn of(source: &Source, trace: &Trace) -> Option<Result<Fault, String>> {
    let process = &source.process;
    let pattern = process.dump_file.as_deref()?;
    let (written, path) = find(pattern, source)?;
    let problem = |cause: &dyn Display| format!("the fault dump {} cannot be used: {cause}", path.display());
    // Nothing in a dump says whose it is.
    if !names_its_process(pattern, process) {
        let traced = source.path.metadata().and_then(|file| file.modified()).ok()?;
        let mut sharers = trace.sources.iter().filter(|it| it.process.dump_file == process.dump_file);
        if written.duration_since(traced).is_ok_and(|gap| gap > LATER_RUN) {
            return None;
        } else if process.rank.is_some() || sharers.nth(1).is_some() {
            return Some(Err(problem(&"it may be any process's; put %p in CUDA_COREDUMP_FILE")));
        }
    }
    let file = File::open(&path).map_err(|error| problem(&error));
    let fault = file.and_then(|file| dump::read(file).map_err(|error| problem(&error)));
    let fault = fault.map(|fault| if fault.unix_s.is_some() { fault } else { dated(fault, written, source) });
    Some(fault.map(|fault| Fault { params: fault.params.filter(|_| process.modes.args == ArgMode::Values), ..fault }))
}

/// A driver before 565 says neither when it wrote a dump nor whether it then aborts. The file's own time
/// gives the first, and a process that made no call after it and never reached `exit` was aborted.
fn dated(fault: Fault, written: SystemTime, source: &Source) -> Fault {
    let Ok(written) = written.duration_since(SystemTime::UNIX_EPOCH) else { return fault };
    let Ok(mut events) = source.events(&Selection::default()) else { return fault };
    let latest = (written + CLOCK_SLACK).saturating_sub(Duration::from_nanos(source.process.start_unix_ns));
    let mut went_on = events.is_running() || events.declared().iter().any(|note| note.body == Body::End);
    while !went_on && let Some((is_call, time_ns)) = events.next(|event| (is_call(event), event.time_ns())) {
        went_on = is_call && Duration::from_nanos(time_ns) > latest;
    }
    Fault { unix_s: written.as_secs().try_into().ok(), aborts: !went_on, ..fault }
}

fn is_call(event: Event<'_>) -> bool {
    !matches!(event, Event::Note(Note { call: None, .. }))
}

fn names_its_process(pattern: &str, process: &Process) -> bool {
    let mut numbers = pattern.split(|it: char| !it.is_ascii_digit());
    pattern.contains("%p") || numbers.any(|number| number.parse() == Ok(process.pid))
}

/// Looks where the driver was told to write, then beside the trace, which may have been moved.
fn find(pattern: &str, source: &Source) -> Option<(SystemTime, PathBuf)> {
    let expanded = PathBuf::from(expand(pattern, &source.process));
    let name = expanded.file_name()?.to_str()?;
    let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(source.process.start_unix_ns);
    let folders = [expanded.parent(), source.path.parent()];
    folders.into_iter().flatten().find_map(|folder| {
        let files = paths_like(folder, name).into_iter().filter_map(|path| {
            // The driver can be told to write into a pipe, which would block a reader.
            let file = path.metadata().ok().filter(|file| file.is_file())?;
            let modified = file.modified().ok()?;
            (modified + CLOCK_SLACK >= started).then_some((modified, path))
        });
        files.min()
    })
}

/// Fills in the driver's `%p` and `%h`. Its `%t`, a time in seconds, stays.
fn expand(pattern: &str, process: &Process) -> String {
    let with_pid = pattern.replace("%p", &process.pid.to_string());
    with_pid.replace("%h", &process.host)
}

fn paths_like(folder: &Path, name: &str) -> Vec<PathBuf> {
    if !name.contains("%t") {
        return vec![folder.join(name)];
    }
    let fits = |actual: &str| {
        let mut parts = name.split("%t");
        let rest = actual.strip_prefix(parts.next()?)?;
        let rest = parts.try_fold(rest, |rest, part| {
            let after = rest.trim_start_matches(|it: char| it.is_ascii_digit());
            after.strip_prefix(part).filter(|_| after.len() < rest.len())
        })?;
        rest.is_empty().then_some(())
    };
    let entries = fs::read_dir(Path::new(".").join(folder)).into_iter();
    let entries = entries.flatten().flatten();
    entries.filter(|entry| entry.file_name().to_str().and_then(fits).is_some()).map(|entry| entry.path()).collect()
}
