//! Checks long traces of `launch_saxpy` through the reader, without JSON in between.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use cudatrace_trace::event::{Event, Launch, Loss, LossKind};
use cudatrace_trace::read::{Selection, Trace};

use crate::case::SAXPY;
use crate::support::{shim, without_settings};

/// A program under the shim, for tests that watch it as it runs or read its trace themselves.
pub fn preloaded(program: impl AsRef<OsStr>, output: impl AsRef<OsStr>) -> Command {
    let mut command = without_settings(program);
    command.env("LD_PRELOAD", shim()).env("CUDATRACE_OUTPUT", output);
    command
}

/// One caller's launches that returned, which are numbered `first` to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Numbers {
    pub first: u32,
    pub last: u32,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub callers: BTreeMap<u64, Numbers>,
    pub returned: u64,
    pub never_returned: u64,
    /// Numbers missing from the midst of a caller's launches.
    skipped: u64,
    pub last_id: u64,
    pub losses: Vec<Loss>,
}

impl Tally {
    /// Reads one process's trace. A torn, unnamed or doubled launch fails the test, as does a gap
    /// that the trace does not count as unrecorded.
    #[track_caller]
    pub fn of(trace: &Path) -> Self {
        let tally = Self::allowing_gaps(trace);
        let unrecorded = tally.losses.iter().filter(|loss| loss.kind == LossKind::Unrecorded);
        assert!(tally.skipped <= unrecorded.filter_map(|loss| loss.count).sum(), "{tally:?}");
        tally
    }

    #[track_caller]
    pub fn allowing_gaps(trace: &Path) -> Self {
        let everything = Selection::default();
        let trace = Trace::open(trace, &everything).unwrap();
        let [source] = &trace.sources[..] else { panic!("expected one process in {trace:?}") };
        let mut events = source.events(&everything).unwrap();
        let mut tally = Self::default();
        let mut visit = |event: Event<'_>| {
            if let Event::Launch(launch) = event {
                tally.add(launch);
            }
        };
        while events.next(&mut visit).is_some() {}
        tally.losses = source.losses();
        tally
    }

    fn add(&mut self, launch: &Launch<'_>) {
        let args = launch.args.unwrap_or_else(|| panic!("no arguments: {launch:?}"));
        let n = u32::from_le_bytes(args[..4].try_into().unwrap());
        let [caller, checksum] = [8, 16].map(|at| u64::from_le_bytes(args[at..at + 8].try_into().unwrap()));
        let whole = checksum == (caller << 32 | u64::from(n)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            && args[4..8] == 0.5f32.to_le_bytes()
            && (launch.shape.grid, launch.shape.block) == ([1 + n % 3, 1, 1], [256, 1, 1])
            && launch.kernel().facts.symbol.as_deref() == Some(SAXPY);
        assert!(whole, "torn: {launch:?}");
        assert!(launch.id > self.last_id, "after id {}: {launch:?}", self.last_id);
        self.last_id = launch.id;
        match launch.status {
            None => return self.never_returned += 1,
            status => assert_eq!(status, Some(0)),
        }
        self.returned += 1;
        // A graph's kernels have the same numbers at every replay.
        if launch.graph.is_some() {
            return;
        }
        let numbers = self.callers.entry(caller).or_insert(Numbers { first: n, last: n - 1 });
        assert!(n > numbers.last, "a repeat: {launch:?}");
        self.skipped += u64::from(n - numbers.last - 1);
        numbers.last = n;
    }

    /// How many launches the trace admits to lacking.
    pub fn lost(&self) -> u64 {
        self.losses.iter().filter_map(|loss| loss.count).sum()
    }
}

/// How many kilobytes a program grew by between its two calls of `note_memory_use`.
pub fn memory_growth(log: &Path) -> i64 {
    let sizes: Vec<i64> = fs::read_to_string(log).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    let [early, late] = sizes[..] else { panic!("expected two sizes, not {sizes:?}") };
    late - early
}

/// A running program. Dropping it kills it, so that a failed test leaves nothing behind.
pub struct Job(pub Child);

impl Job {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}
