//! The settings, read once at start-up.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cudatrace_trace::event::Modes;
use cudatrace_trace::settings::{self, ArgMode, Expected, Format, NameStyle, ScanMode, Timing, var};
use cudatrace_trace::text::Escaped;
use cudatrace_trace::wanted::Wanted;

use crate::loader::lookup;
use crate::sys::descriptor::{Descriptor, Identity};

#[derive(Debug)]
pub struct Config {
    /// Absolute, with `%p` and its like still in it; `-` for stdout, `None` for stderr.
    pub output: Option<PathBuf>,
    pub format: Format,
    pub names: NameStyle,
    pub modes: Modes,
    pub log: Option<String>,
    pub run: Option<String>,
    pub milestones: Option<PathBuf>,
    pub stdout: Option<Inherited>,
    pub stderr: Option<Inherited>,
    /// About values that made no sense. They wait until the process uses CUDA.
    pub complaints: Vec<String>,
}

/// What a standard stream was at start-up, before the program could reuse its number.
#[derive(Debug)]
pub struct Inherited {
    identity: Identity,
    path: Option<PathBuf>,
}

impl Inherited {
    fn of(fd: i32, link: &str) -> Option<Self> {
        let (identity, _) = Identity::of(fd)?;
        // A pipe has no path to open again.
        let path = identity.has_path().then(|| std::fs::read_link(link).ok()).flatten();
        Some(Self { identity, path })
    }

    pub fn descriptor(&self) -> Descriptor {
        Descriptor::inherited(self.identity, self.path.clone())
    }
}

pub fn get() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    CONFIG.get_or_init(Config::read)
}

impl Config {
    /// The trace's path, unless it goes to a standard stream.
    pub fn output_path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    #[cfg(test)]
    pub fn with_output(path: PathBuf) -> Self {
        Self { format: Format::of_path(&path), output: Some(path), modes: Modes::default(), ..Self::read() }
    }

    fn read() -> Self {
        let mut complaints = Vec::new();
        let output = fixed_output();
        let implied = output.as_deref().map_or(Format::Text, Format::of_path);
        let mut format = setting(var::FORMAT, Format::parse, &mut complaints).unwrap_or(implied);
        let is_stream = output.as_deref().is_none_or(|path| path == Path::new("-"));
        if format == Format::Binary && is_stream {
            complaints.push(format!("{}=binary needs a folder in {}; writing text", var::FORMAT, var::OUTPUT));
            format = Format::Text;
        }
        let launches_to_a_mark = setting(var::MARKS, settings::parse_marks, &mut complaints).unwrap_or_default();
        let mut modes = Modes {
            args: setting(var::ARGS, ArgMode::parse, &mut complaints).unwrap_or_default(),
            kernel: text(var::KERNEL),
            keep: setting(var::KEEP, settings::parse_size, &mut complaints),
            timing: setting(var::TIMING, Timing::parse, &mut complaints).unwrap_or_default(),
            marks: launches_to_a_mark > 0,
            marks_every: Some(launches_to_a_mark).filter(|&launches| launches > 1),
            fault_dump: setting(var::FAULT_DUMP, settings::parse_switch, &mut complaints).unwrap_or_default(),
            stacks: setting(var::STACKS, settings::parse_switch, &mut complaints).unwrap_or_default(),
            ops: setting(var::OPS, settings::parse_switch, &mut complaints).unwrap_or_default(),
            scan: setting(var::SCAN, ScanMode::parse, &mut complaints).unwrap_or_default(),
            scan_limit: setting(var::SCAN_LIMIT, settings::parse_size, &mut complaints),
            snapshot: setting(var::SNAPSHOT, Wanted::parse_list, &mut complaints).and(text(var::SNAPSHOT)),
            snapshot_limit: setting(var::SNAPSHOT_LIMIT, settings::parse_size, &mut complaints),
        };
        if !modes.scan.is_off() {
            (modes.ops, modes.stacks) = (true, true);
        }
        if modes.keep.take_if(|_| format != Format::Binary).is_some() {
            complaints.push(format!("{} applies only to a recording; the log keeps everything", var::KEEP));
        }
        Self {
            stdout: output.as_ref().filter(|_| is_stream).and_then(|_| Inherited::of(1, "/proc/self/fd/1")),
            stderr: Inherited::of(2, "/proc/self/fd/2"),
            output,
            format,
            names: setting(var::NAMES, NameStyle::parse, &mut complaints).unwrap_or_default(),
            modes,
            log: text(var::LOG),
            run: text(var::RUN),
            milestones: value(var::MILESTONES).map(PathBuf::from),
            complaints,
        }
    }
}

/// The output path, made absolute for this process and, through the environment, for its children.
fn fixed_output() -> Option<PathBuf> {
    let given = PathBuf::from(value(var::OUTPUT)?);
    match given.to_str() {
        Some("/dev/stderr") => return None,
        Some("-" | "/dev/stdout") => return Some("-".into()),
        _ if given.is_absolute() => return Some(given),
        _ => {}
    }
    let Ok(directory) = std::env::current_dir() else {
        return Some(given);
    };
    let fixed = settings::anchor_path(&given, &directory);
    export(var::OUTPUT, fixed.as_os_str());
    Some(fixed)
}

/// A variable without stray spaces; a blank one counts as unset.
pub fn value(name: &str) -> Option<OsString> {
    let value = std::env::var_os(name)?;
    Some(OsStr::from_bytes(value.as_bytes().trim_ascii()).to_owned()).filter(|value| !value.is_empty())
}

pub fn text(name: &str) -> Option<String> {
    value(name).map(|value| value.to_string_lossy().into_owned())
}

fn setting<T>(name: &str, parse: fn(&str) -> Result<T, Expected>, complaints: &mut Vec<String>) -> Option<T> {
    let text = text(name)?;
    let complain = |expected| complaints.push(format!("{name}={}: {expected}; using the default", Escaped(&text)));
    parse(&text).map_err(complain).ok()
}

/// Sets a variable at start-up, while the process has one thread.
pub fn export(name: &str, value: &OsStr) {
    let Ok(entry) = CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()) else {
        return;
    };
    // bash has a `putenv` of its own, which does not work before its `main`.
    if let Some(putenv) = lookup::after_shim(c"putenv") {
        // SAFETY: that is `putenv`'s signature. It keeps the string, which is leaked for it.
        unsafe { std::mem::transmute::<usize, extern "C" fn(*mut libc::c_char) -> i32>(putenv)(entry.into_raw()) };
    }
}
