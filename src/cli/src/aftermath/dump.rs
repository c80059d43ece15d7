//! Finds a process's fault dump.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cudatrace_analysis::dump;
use cudatrace_trace::event::{Event, Fault, Process};
use cudatrace_trace::read::{Selection, Source};
use cudatrace_trace::settings::ArgMode;

/// File times are coarser than a process's start, and may come from a file server's clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// What the process's dump says, or why it could not be read. `None` if it left none.
pub fn of(source: &Source) -> Option<Result<Fault, String>> {
    let process = &source.process;
    let pattern = process.dump_file.as_deref()?;
    let path = find(pattern, source)?;
    let read = File::open(&path)
        .map_err(|error| error.to_string())
        .and_then(|file| dump::read(file).map_err(|error| error.to_string()));
    let name = pattern.rsplit('/').next().unwrap_or_default();
    let pid = process.pid.to_string();
    let is_its_own_name = pattern.contains("%p")
        || (name.split(|it: char| !it.is_ascii_digit())).any(|number| number == pid);
    match read {
        // Processes that share a name overwrite each other's dumps.
        Ok(fault) if !is_its_own_name && !is_from(&fault, source) => None,
        Ok(fault) => Some(Ok(Fault {
            params: fault
                .params
                .filter(|_| process.modes.args == ArgMode::Values),
            ..fault
        })),
        Err(cause) => Some(Err(format!(
            "the fault dump {} cannot be read: {cause}",
            path.display()
        ))),
    }
}

/// Looks where the driver was told to write, then beside the trace, which may have been moved.
fn find(pattern: &str, source: &Source) -> Option<PathBuf> {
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
        files.min().map(|(_, path)| path)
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
            after
                .strip_prefix(part)
                .filter(|_| after.len() < rest.len())
        })?;
        rest.is_empty().then_some(())
    };
    let entries = fs::read_dir(Path::new(".").join(folder)).into_iter();
    let entries = entries.flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_str().and_then(fits).is_some())
        .map(|entry| entry.path())
        .collect()
}

/// Whether the dump names one of the process's threads.
fn is_from(fault: &Fault, source: &Source) -> bool {
    let (Some(tid), Ok(mut events)) = (fault.host_tid, source.events(&Selection::default())) else {
        return false;
    };
    let is_its = |event: Event<'_>| match event {
        Event::Launch(launch) => launch.tid == tid,
        Event::Note(note) => note.tid == tid,
    };
    tid == source.process.pid || std::iter::from_fn(|| events.next(is_its)).any(|found| found)
}
