//! Runs a program traced and untraced, and holds the trace against the stand-in driver's own log.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Build, Finished, Format, Run, Traced, cudatrace, finish, json_lines, shim};

pub const SAXPY: &str = "_Z5saxpyifPfS_";

/// The ways for a program to reach the driver, as flags of `program.h`.
pub const ROUTES: [&str; 3] = ["-DVIA_LINKING", "-DVIA_DLSYM", "-DVIA_PROC_ADDRESS"];
pub const PER_THREAD: &str = "-DCUDA_API_PER_THREAD_DEFAULT_STREAM";

/// A program of `test-programs/hazards`, linked to the stand-in unless a flag names another route.
pub fn program(name: &str, flags: &[&str]) -> PathBuf {
    let source = format!("hazards/{name}.c");
    let linked = !flags.iter().any(|flag| ROUTES[1..].contains(flag));
    let build = if linked { Build::on_driver(source) } else { Build::for_driver(source) };
    build.args(flags).output(name)
}

/// A program that uses `newer.h`: built on each route, and against the headers that `newer.h` stands in for.
pub fn newer_programs(name: &str) -> Vec<Case> {
    let real_headers = format!("-I{}", crate::support::kit("13.5").join("include").display());
    let builds: [&[&str]; 4] =
        [&[ROUTES[0]], &[ROUTES[1], PER_THREAD], &[ROUTES[2]], &[ROUTES[2], PER_THREAD, &real_headers]];
    builds.into_iter().map(|flags| Case::of(program(name, flags)).env("STAND_IN_VERSION", "13050")).collect()
}

/// A shared library of `test-programs/hazards`, not linked to the stand-in.
pub fn library(name: &str) -> Build {
    Build::for_driver(format!("hazards/{name}.c")).args(["-shared", "-fPIC"])
}

/// `plugin.c`, which brings the driver with it.
pub fn plugin() -> PathBuf {
    library("plugin").arg(crate::support::stand_in()).output("libplugin.so")
}

/// A program and what to expect of it. Every run must look, to the program, like an untraced one.
#[derive(Clone)]
pub struct Case {
    traced: Traced,
    /// `LD_PRELOAD` of the traced run, and of the untraced one.
    preloads: Option<(OsString, OsString)>,
    format: Format,
    logs: bool,
    counts_calls: bool,
    allowed_call: &'static str,
    owns_stderr: bool,
}

impl Case {
    pub fn new(name: &str) -> Self {
        Self::of(program(name, &[]))
    }

    pub fn of(program: impl AsRef<OsStr>) -> Self {
        let traced = Traced::new(program);
        Self {
            traced,
            preloads: None,
            format: Format::Jsonl,
            logs: true,
            counts_calls: true,
            allowed_call: "",
            owns_stderr: true,
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.traced = self.traced.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.traced = self.traced.env(name, value);
        self
    }

    /// Puts another driver in the stand-in's place.
    pub fn driver(self, library: &Path) -> Self {
        self.env("LD_LIBRARY_PATH", library.parent().unwrap())
    }

    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// The whole preload, in order. The untraced run keeps those that are not a shim.
    pub fn preload(mut self, libraries: &[&Path]) -> Self {
        let others = libraries.iter().filter(|library| library.file_name() != shim().file_name());
        let both = (std::env::join_paths(libraries).unwrap(), std::env::join_paths(others).unwrap());
        self.preloads = Some(both);
        self
    }

    /// Leaves the driver's log off, for a long run or one that its writes would disturb.
    pub fn unlogged(mut self) -> Self {
        self.logs = false;
        self
    }

    /// For a mode that may give the driver work of its own, or a program whose calls vary.
    pub fn with_extra_calls(mut self) -> Self {
        self.counts_calls = false;
        self
    }

    /// Lets the shim make one call that is more than a question. The test says how often.
    pub fn allowing(mut self, call: &'static str) -> Self {
        self.allowed_call = call;
        self
    }

    /// For a run in which the shim has something to say on stderr.
    pub fn sharing_stderr(mut self) -> Self {
        self.owns_stderr = false;
        self
    }

    /// Checks that the program and the driver saw what they see untraced.
    #[track_caller]
    pub fn run(&self) -> Outcome {
        let logs = tempfile::tempdir().unwrap();
        let logged = |name: &str| match self.logs {
            true => self.traced.clone().env("STAND_IN_LOG", logs.path().join(name)),
            false => self.traced.clone(),
        };
        let read = |name: &str| {
            let bytes = fs::read(logs.path().join(name)).unwrap_or_default();
            json_lines(&String::from_utf8_lossy(&bytes))
        };
        let (mut traced, mut untraced) = (logged("traced").format(self.format), logged("untraced"));
        if let Some((with_shim, without)) = &self.preloads {
            traced = traced.preload(with_shim);
            untraced = untraced.env("LD_PRELOAD", without);
        }
        let plain = untraced.untraced();
        let broken = matches!(plain.status.code(), Some(98 | 99 | 126 | 127));
        assert!(!broken, "the program fails untraced: {plain:#?}");

        let outcome = Outcome { run: traced.run(), driver: read("traced") };
        let about = format!("traced as {:?}, against untraced; stderr: {}", self.format, outcome.stderr);
        assert_eq!((outcome.status, &outcome.stdout), (plain.status, &plain.stdout), "{about}");
        if self.owns_stderr {
            assert_eq!(outcome.stderr, plain.stderr, "{about}");
        }
        if self.counts_calls {
            let untraced = read("untraced");
            let mut given = work_given(&outcome.driver);
            given.remove(self.allowed_call);
            assert_eq!(given, work_given(&untraced), "{about}");
            assert_eq!(calls_after_teardown(&outcome.driver), calls_after_teardown(&untraced), "{about}");
        }
        outcome
    }

    /// Runs once for each structured format, and checks that each trace holds just what ran.
    #[track_caller]
    pub fn exact(&self) -> [Outcome; 2] {
        let outcomes = self.structured();
        for outcome in &outcomes {
            outcome.assert_exact();
        }
        outcomes
    }

    #[track_caller]
    pub fn structured(&self) -> [Outcome; 2] {
        Format::STRUCTURED.map(|format| self.clone().format(format).run())
    }
}

/// How often each call reached the driver, apart from the questions that a tracer may ask.
fn work_given(log: &[Value]) -> BTreeMap<&str, usize> {
    const HARMLESS: [&str; 24] = [
        "cuCtxFromGreenCtx",
        "cuCtxGet",
        "cuCtxPopCurrent",
        "cuCtxPushCurrent",
        "cuDeviceGet",
        "cuDevicePrimaryCtxGetState",
        "cuDeviceTotalMem",
        "cuDriverGetVersion",
        "cuFuncGet",
        "cuGraphChildGraphNodeGet",
        "cuGraphGet",
        "cuGraphKernelNodeGet",
        "cuGraphNodeGet",
        "cuKernelGetLibrary",
        "cuKernelGetName",
        "cuKernelGetParamInfo",
        "cuLibraryGetKernelCount",
        "cuModuleGetFunctionCount",
        "cuOccupancy",
        "cuPointerGet",
        "cuStreamGet",
        "cuStreamIsCapturing",
        "cuThreadExchangeStreamCaptureMode",
        "(teardown)",
    ];
    let mut counts = BTreeMap::new();
    for call in log.iter().filter_map(|line| line["call"].as_str()) {
        if !HARMLESS.iter().any(|prefix| call.starts_with(prefix)) {
            *counts.entry(call).or_default() += 1;
        }
    }
    counts
}

/// The calls of each process after its last teardown of the driver.
fn calls_after_teardown(log: &[Value]) -> Vec<&str> {
    let mut late: BTreeMap<u64, Vec<&str>> = BTreeMap::new();
    for line in log {
        let pid = line["pid"].as_u64().unwrap();
        match line["call"].as_str() {
            Some("(teardown)") => drop(late.insert(pid, Vec::new())),
            Some(call) => late.get_mut(&pid).into_iter().for_each(|calls| calls.push(call)),
            None => {}
        }
    }
    late.into_values().flatten().collect()
}

/// A traced run, with what the driver logged during it.
pub struct Outcome {
    run: Run,
    pub driver: Vec<Value>,
}

impl Deref for Outcome {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Outcome {
    /// Each process's launches by id. A live log has them in the order that their calls returned.
    pub fn launches(&self) -> Vec<&Value> {
        let mut launches = self.run.launches();
        for of_one_process in launches.chunk_by_mut(|a, b| a["process"] == b["process"]) {
            of_one_process.sort_by_key(|launch| launch["id"].as_u64());
        }
        launches
    }

    /// The kernels that the driver ran.
    pub fn ran(&self) -> Vec<&Value> {
        self.driver.iter().filter(|line| line.get("ran").is_some()).collect()
    }

    /// The copies that the driver made.
    pub fn copied(&self) -> Vec<&Value> {
        self.driver.iter().filter(|line| line.get("copied").is_some()).collect()
    }

    pub fn calls(&self, prefix: &str) -> usize {
        let calls = self.driver.iter().filter_map(|line| line["call"].as_str());
        calls.filter(|call| call.starts_with(prefix)).count()
    }

    /// The successful launches are the kernels that ran, with none lost and no id used twice.
    /// Where one thread made them all, their order is the same too.
    #[track_caller]
    pub fn assert_exact(&self) {
        let describe = |line: &Value, symbol: &str, args: Value| {
            let facts = ["pid", symbol, "grid", "block", "shared_bytes", "device"];
            json!([facts.map(|fact| &line[fact]), args]).to_string()
        };
        let launches = self.launches().into_iter().filter(|launch| launch["status"] == 0);
        let mut traced: Vec<_> = launches.map(|launch| describe(launch, "symbol", of_args(launch, "bytes"))).collect();
        let mut ran: Vec<_> = self.ran().iter().map(|line| describe(line, "ran", line["args"].clone())).collect();
        if distinct(&self.launches(), "tid") > 1 {
            traced.sort();
            ran.sort();
        }
        assert!(!ran.is_empty(), "the driver ran nothing");
        let first_difference = (0..ran.len().max(traced.len())).find(|&i| traced.get(i) != ran.get(i));
        if let Some(i) = first_difference {
            let (trace, lengths) = (self.trace.display(), (traced.len(), ran.len()));
            panic!("{trace} and the driver, {lengths:?} long, part at {i}:\n{:?}\n{:?}", traced.get(i), ran.get(i));
        }
        let mut losses = self.of_type("loss");
        losses.retain(|loss| loss["kind"] != "gpu_times");
        assert_eq!(losses, [] as [&Value; 0]);

        let mut ids = BTreeSet::new();
        for line in ["launch", "capture", "graph_launch"].into_iter().flat_map(|kind| self.of_type(kind)) {
            assert!(ids.insert((line["process"].as_str(), line["id"].as_u64())), "an id is used twice: {line}");
        }
    }

    /// A file that the program or the shim left in the working folder.
    #[track_caller]
    pub fn file(&self, name: &str) -> String {
        let path = self.folder.path().join(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Runs the command in the working folder.
    pub fn cudatrace(&self, args: &[&str]) -> Finished {
        done(cudatrace().args(args).current_dir(&self.folder))
    }
}

pub fn done(command: &mut Command) -> Finished {
    finish(command, Duration::from_secs(120))
}

/// One field of every record, as an array.
pub fn column(records: &[&Value], field: &str) -> Value {
    records.iter().map(|record| record[field].clone()).collect()
}

pub fn distinct(records: &[&Value], field: &str) -> usize {
    records.iter().map(|record| record[field].to_string()).collect::<BTreeSet<_>>().len()
}

/// One field of every argument of a launch; null where the layout is unknown.
pub fn of_args(launch: &Value, field: &str) -> Value {
    let args = launch["args"].as_array();
    args.map_or(Value::Null, |args| args.iter().map(|arg| arg[field].clone()).collect())
}

/// The caller that `SAXPY_ARGS` put in a launch.
pub fn caller(launch: &Value) -> u64 {
    let bytes = launch["args"][2]["bytes"].as_str().unwrap_or_else(|| panic!("no caller in {launch}"));
    u64::from_str_radix(bytes, 16).unwrap().swap_bytes()
}

/// The lines of a text log that are launches of saxpy.
pub fn saxpy_lines(log: &str) -> Vec<&str> {
    log.lines().filter(|line| line.starts_with('#') && line.contains(" saxpy<<<")).collect()
}

pub fn launches_in(json: &str) -> Vec<Value> {
    json_lines(json).into_iter().filter(|line| line["type"] == "launch").collect()
}

/// The files in a folder, at any depth.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub fn bytes_under(folder: &Path) -> u64 {
    files_under(folder).iter().map(|file| file.metadata().unwrap().len()).sum()
}
