//! Arms the driver's own small dump, which costs a launch nothing. The command reads it.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use cudatrace_trace::event::{self, Process};
use cudatrace_trace::settings::{self, Format};

use super::mode::{Event, Mode, PreparedLaunch, Services, WarmHooks};
use crate::config::{Config, export, value};
use crate::output::Trace;

const FILE: &str = "CUDA_COREDUMP_FILE";
/// Leaves out the memory. Driver 580 gives up in the middle of a dump that has the constant banks;
/// the arguments are kept without them. The driver then aborts the process: with `skip_abort` it
/// often drops the error instead, and a failure must stay a failure.
const FLAGS: &str =
    "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory";

pub struct FaultDump(&'static Trace);

impl Mode for FaultDump {
    type PerThread = ();
    type Pending = ();

    fn prepare_environment(config: &Config) {
        if config.modes.fault_dump {
            arm(config.output_path(), config.format);
        }
    }

    fn describe(process: &mut Process) {
        if process.modes.fault_dump {
            process.dump_file = path(process.pid, &process.host);
        }
    }

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        settings.fault_dump.then_some(Self(services.trace))
    }

    fn allows_warm_path(&'static self, _: &PreparedLaunch, _: &mut WarmHooks) -> bool {
        true
    }

    fn notify(&'static self, event: Event) {
        if event == Event::Exit {
            warn_if_written(self.0);
        }
    }
}

/// Sets each variable that the user has not. `output` is the trace's path, if it has one.
fn arm(output: Option<&Path>, format: Format) {
    let set_default = |name, default: &OsStr| {
        if value(name).is_none() {
            export(name, default);
        }
    };
    // The driver fills in only `%h` and `%p`, and must be told before the rank may be known.
    let folder = output.and_then(|path| if format == Format::Binary { Some(path) } else { path.parent() });
    let is_fixed =
        |folder: &&Path| settings::expand_path(folder, 0, "", None) == *folder && !folder.starts_with("/dev");
    let folder = folder.and_then(|folder| folder.ancestors().find(is_fixed)).map(Path::to_owned);
    let folder = folder.or_else(|| std::env::current_dir().ok()).unwrap_or_default();
    // A restarted container has the same host name and pid.
    let token = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros());
    set_default(FILE, folder.join(format!("fault-{token:x}-%h-%p.dump")).as_os_str());
    set_default("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1".as_ref());
    set_default("CUDA_COREDUMP_GENERATION_FLAGS", FLAGS.as_ref());
}

/// Where this process's dump would be. A `%t` of the user's stays, for the reader to match.
fn path(pid: u32, host: &str) -> Option<String> {
    let pattern = std::path::absolute(value(FILE)?).ok()?;
    Some(pattern.to_string_lossy().replace("%p", &pid.to_string()).replace("%h", host))
}

/// Under the user's own `skip_abort`, a program can end as if all were well after a dump.
fn warn_if_written(trace: &'static Trace) {
    let process = trace.process();
    let Some((process, path)) = process.and_then(|it| Some((it, it.dump_file.as_deref()?))) else {
        return;
    };
    let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(process.start_unix_ns);
    let written = Path::new(path).metadata().and_then(|file| file.modified());
    if written.is_ok_and(|written| written >= started) {
        trace.warn_once(&format!(
            "the GPU faulted and left {path}; the driver may have hidden the error, so do not trust this run's results"
        ));
    }
}
