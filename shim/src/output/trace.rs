//! One process's trace: the small interface through which the rest of the shim reports.

use std::path::Path;
use std::sync::{Mutex, OnceLock};

use cudatrace_trace::event::{Body, LaunchId, Loss, LossKind, Note, Process};
use cudatrace_trace::settings::{self, Format};

use super::identity;
use super::interface::{Definition, Keeper, LateResult, Lease, Output};
use super::live::Log;
use super::recorder::Recorder;
use super::timeline::{Interrupted, Timeline};
use crate::config::Config;
use crate::sys::fork::with_fork_lock;
use crate::sys::guard::on_large_stack;
use crate::sys::{self, Map, Set};

/// Many name a graph or a module, and a job can make new ones for ever.
const MOST_TOLD: usize = 100;

#[derive(Clone, Copy)]
pub(super) enum Backend {
    Recorder(&'static Recorder),
    Live(&'static Log),
}

/// Adds what higher layers know to the description of the process.
type Describe = Box<dyn Fn(&mut Process) + Send + Sync>;

pub struct Trace {
    pub(super) timeline: Timeline,
    config: &'static Config,
    /// Warnings that wait until the process uses CUDA.
    complaints: Vec<String>,
    complete_description: Describe,
    /// `None` if it could not be opened, and the user has been told.
    backend: OnceLock<Option<Backend>>,
    /// The losses and warnings that have been told already.
    told: Mutex<Map<Option<LossKind>, Set<String>>>,
}

impl Trace {
    /// Nothing is opened before the first event, so that a process that never uses CUDA creates nothing.
    pub fn new(config: &'static Config, complaints: Vec<String>, complete_description: Describe) -> Self {
        let (timeline, backend, told) = (Timeline::start(), OnceLock::new(), Mutex::default());
        Self { timeline, config, complaints, complete_description, backend, told }
    }

    pub fn now_ns(&self) -> u64 {
        self.timeline.clock.now_ns()
    }

    /// For a launch that gets no record.
    pub fn take_id(&self) -> LaunchId {
        self.timeline.take_ids(1)
    }

    pub fn next_id(&self) -> LaunchId {
        self.timeline.next_id()
    }

    /// Opens the output. `None` if that cannot be done.
    pub fn process(&'static self) -> Option<&'static Process> {
        self.output().map(Output::process)
    }

    pub fn is_open(&self) -> bool {
        self.opened().is_some()
    }

    pub fn define(&'static self, definition: Definition<'_>) {
        if let Some(output) = self.output() {
            output.define(definition);
        }
    }

    /// See [`Output::lease`].
    pub fn lease(&'static self, definition: Definition<'_>) -> Lease {
        self.output().map(|output| output.lease(definition)).unwrap_or_default()
    }

    /// Records a fact that belongs to no call, and that `--keep` must not evict.
    pub fn declare(&'static self, body: Body) {
        self.define(Definition::Note(&self.note(body)));
    }

    /// The same for a fact about something that can end.
    pub fn declare_for_now(&'static self, body: Body) -> Lease {
        self.lease(Definition::Note(&self.note(body)))
    }

    fn note(&self, body: Body) -> Note {
        Note { tid: sys::thread_id(), ..self.timeline.note(body) }
    }

    pub fn ask_before_evicting(&'static self, keeper: &'static dyn Keeper) {
        if let Some(output) = self.output() {
            output.ask_before_evicting(keeper);
        }
    }

    /// Records a loss whose size cannot be known, once for each reason.
    pub fn declare_loss(&'static self, kind: LossKind, reason: impl Into<String>) {
        if let Some(reason) = self.untold(Some(kind), &reason.into()) {
            self.declare(Body::Loss(Loss { kind, count: None, reason }));
        }
    }

    pub fn declare_lost(&'static self, launches: u64, reason: &str) {
        self.declare(Body::Loss(Loss { kind: LossKind::Unrecorded, count: Some(launches), reason: reason.to_owned() }));
    }

    /// Writes what modes have found out since the calls returned.
    pub fn deliver(&'static self, results: Vec<LateResult>) {
        let mut times = Vec::with_capacity(results.len());
        let (mut scans, mut notes) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                LateResult::GpuTime(time) => times.push(time),
                LateResult::Scan(scan) => scans.push(scan),
                LateResult::Note(body) => notes.push(*body),
            }
        }
        if !times.is_empty()
            && let Some(output) = self.output()
        {
            output.gpu_times(&mut times.into_iter());
        }
        if !scans.is_empty()
            && let Some(output) = self.output()
        {
            output.scans(scans);
        }
        notes.into_iter().for_each(|body| self.declare(body));
    }

    /// Counts a call that cannot be recorded, from a signal handler. The loss itself waits for
    /// [`declare_interrupted`](Self::declare_interrupted).
    pub fn count_interrupted(&self, what: Interrupted) {
        self.timeline.count_interrupted(what);
        if let Some(output) = self.opened() {
            output.count_interrupted();
        }
    }

    pub fn declare_interrupted(&'static self) {
        self.timeline.take_interrupted().for_each(|loss| self.declare(Body::Loss(loss)));
    }

    pub fn warn_once(&self, warning: &str) {
        if let Some(warning) = self.untold(None, warning) {
            tracing::warn!("{warning}");
        }
    }

    /// See [`Output::end`].
    pub fn end(&'static self) {
        self.declare_interrupted();
        if let Some(output) = self.opened() {
            output.end();
        }
    }

    /// See [`Output::end_interrupted`].
    pub fn end_interrupted(&self) {
        if let Some(output) = self.opened() {
            output.end_interrupted();
        }
    }

    /// See [`Output::close_inherited`].
    pub fn close_inherited(&self) {
        if let Some(output) = self.opened() {
            output.close_inherited();
        }
    }

    /// What to say of a loss of that kind, or with `None` of a warning; nothing if it has been said.
    fn untold(&self, kind: Option<LossKind>, text: &str) -> Option<String> {
        let mut told = sys::lock(&self.told);
        let alike = told.entry(kind).or_default();
        let is_room = alike.len() < MOST_TOLD || alike.contains(text);
        let text = if is_room { text } else { "there is more of the same kind, too much to list" };
        alike.insert(text.to_owned()).then(|| text.to_owned())
    }

    fn output(&'static self) -> Option<&'static dyn Output> {
        self.backend().map(Backend::output)
    }

    fn opened(&self) -> Option<&'static dyn Output> {
        (*self.backend.get()?).map(Backend::output)
    }

    pub(super) fn backend(&'static self) -> Option<Backend> {
        // A child that was forked while the output was being opened could not close its copy.
        let open = || self.backend.get_or_init(|| on_large_stack(|| self.open()));
        *self.backend.get().unwrap_or_else(|| sys::signals::held_back(|| with_fork_lock(open)))
    }

    #[cold]
    fn open(&'static self) -> Option<Backend> {
        let config = self.config;
        self.complaints.iter().for_each(|complaint| tracing::warn!("{complaint}"));
        let mut process = identity::describe(config, &self.timeline);
        (self.complete_description)(&mut process);
        let expand = |path: &Path| settings::expand_path(path, process.pid, &process.host, process.rank);
        let path = config.output_path().map(expand);
        let place = match (&path, &config.output) {
            (Some(path), _) => path.display().to_string(),
            (None, Some(_)) => "stdout".to_owned(),
            (None, None) => "stderr".to_owned(),
        };
        tracing::debug!("tracing to {place} as {:?}, with {:?}", config.format, config.modes);
        let opened = match (&path, config.format) {
            (Some(folder), Format::Binary) => {
                Recorder::create(folder, process, &self.timeline).map(sys::leak).map(Backend::Recorder)
            }
            _ => Log::open(config, path.as_deref(), &place, process, &self.timeline).map(sys::leak).map(Backend::Live),
        };
        if let Err(error) = &opened {
            tracing::warn!("cannot write {place}: {error}; no launch of this process is traced, and it goes on");
        }
        opened.ok()
    }
}

impl Backend {
    fn output(self) -> &'static dyn Output {
        match self {
            Self::Recorder(recorder) => recorder,
            Self::Live(log) => log,
        }
    }
}
