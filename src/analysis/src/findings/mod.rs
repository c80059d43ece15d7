//! What `why` and `check` answer with. The field names are those of the JSON form, and all text is
//! raw until [`Answer::to_text`] escapes it.

mod suspect;
mod text;

use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, Fault, LaunchId, LossKind, Note, Process};
use cudatrace_trace::read::Source;
use serde::{Serialize, Serializer};

pub(crate) use suspect::Kept;
pub use suspect::Suspect;

/// A finding lists no more launches than this. A GPU's queue holds about a quarter as many.
pub(crate) const MAX_LAUNCHES: usize = 4096;

#[derive(Debug, Serialize)]
pub struct Answer {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// What the trace cannot tell.
    pub caveats: Vec<Caveat>,
    /// The verdict as a sentence.
    #[serde(skip)]
    pub conclusion: Option<String>,
    #[serde(skip)]
    pub processes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// At most guesses were found.
    Clean,
    Failed,
    /// The trace is too empty or lossy to say.
    Inconclusive,
}

impl Verdict {
    pub(crate) fn of(failed: bool, empty: bool, caveats: &[Caveat]) -> Self {
        if failed {
            Self::Failed
        } else if empty || caveats.iter().any(|caveat| caveat.hides_failures) {
            Self::Inconclusive
        } else {
            Self::Clean
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Failed => 1,
            Self::Inconclusive => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    DeviceFault,
    RejectedLaunch,
    NoCode,
    FailedCall,
    /// A failed call of a sort that programs try and recover from, with launches after it.
    RecoveredCall,
    Unfinished,
    FreedPointer,
    UnknownPointer,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub certain: bool,
    #[serde(flatten)]
    pub owner: Owner,
    /// The likeliest first.
    pub launches: Vec<LaunchId>,
    /// How many launches, or failed calls, it is about.
    pub count: u64,
    pub time_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<String>,
    /// What happened.
    pub summary: String,
    /// Why, as far as is known.
    pub reason: String,
    /// The first few of `launches`, described.
    pub suspects: Vec<Suspect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    /// Further facts, and what to try next.
    pub notes: Vec<String>,
    /// A healthy run can show it too, so it does not decide the verdict.
    #[serde(skip)]
    pub may_be_harmless: bool,
}

impl Finding {
    /// An uncertain finding of no launch, for callers to fill in.
    pub(crate) fn new(kind: Kind, process: &Arc<Process>, time_ns: u64, summary: String) -> Self {
        Self {
            kind,
            certain: false,
            owner: Owner(process.clone()),
            launches: Vec::new(),
            count: 0,
            time_ns,
            error: None,
            api: None,
            summary,
            reason: String::new(),
            suspects: Vec::new(),
            fault: None,
            notes: Vec::new(),
            may_be_harmless: false,
        }
    }

    /// Orders the findings of different processes, as well as their hosts' clocks agree.
    pub(crate) fn unix_ns(&self) -> u64 {
        self.owner.0.start_unix_ns.saturating_add(self.time_ns)
    }
}

/// The process that something was found in.
#[derive(Clone, Debug)]
pub struct Owner(pub Arc<Process>);

impl Serialize for Owner {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a> {
            process: &'a str,
            pid: u32,
            rank: Option<u32>,
        }
        let fields = Fields { process: &self.0.key, pid: self.0.pid, rank: self.0.rank };
        fields.serialize(serializer)
    }
}

#[derive(Debug, Serialize)]
pub struct Caveat {
    #[serde(flatten)]
    pub owner: Owner,
    pub reason: String,
    /// The run cannot be called clean.
    #[serde(skip)]
    pub hides_failures: bool,
}

impl Caveat {
    pub(crate) fn new(source: &Source, reason: impl Into<String>, hides_failures: bool) -> Self {
        Self { owner: Owner(source.process.clone()), reason: reason.into(), hides_failures }
    }
}

/// Finds ids that no event has, as in a log that was cut down by hand or by `show`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ids {
    last_seen: LaunchId,
    last_missing: LaunchId,
}

impl Ids {
    pub fn take(&mut self, event: Event<'_>) {
        let id = match event {
            Event::Launch(launch) => launch.id,
            Event::Note(Note { body: Body::GraphLaunch(graph), .. }) => graph.id,
            Event::Note(note) => return self.reach(note.next_id.saturating_sub(1)),
        };
        self.reach(id.saturating_sub(1));
        self.last_seen = self.last_seen.max(id);
    }

    fn reach(&mut self, id: LaunchId) {
        if id > self.last_seen {
            self.last_missing = self.last_missing.max(id);
        }
    }
}

/// What a process's trace lacks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gaps {
    /// Any launch or call, from anywhere in the run.
    pub lost: bool,
    /// Launches up to this id, and the calls among them.
    pub evicted: Option<LaunchId>,
    /// Kernels that the host cannot see.
    pub unseen: bool,
    pub filtered: bool,
}

impl Gaps {
    /// Ask once the source has been read, which is when damage is found.
    pub fn of(source: &Source, ids: Ids) -> Self {
        let mut gaps = Self { filtered: source.process.modes.kernel.is_some(), ..Self::default() };
        for loss in source.losses() {
            match loss.kind {
                LossKind::Unrecorded | LossKind::Damaged => gaps.lost = true,
                LossKind::Evicted => gaps.evicted = gaps.evicted.max(loss.count.or(Some(0))),
                LossKind::Unseen => gaps.unseen = true,
                LossKind::GpuTimes => {}
            }
        }
        // A live process has threads that have taken an id and not yet written it down.
        let is_explained =
            gaps.filtered || gaps.unseen || source.is_running() || ids.last_missing <= gaps.evicted.unwrap_or(0);
        gaps.lost |= !is_explained;
        gaps
    }

    pub fn caveats(self, source: &Source) -> impl Iterator<Item = Caveat> {
        let evicted = self.evicted.is_some();
        [
            (self.lost, "part of the trace is missing", true),
            (evicted, "--keep dropped the start of the run", true),
            (self.unseen, "some kernels ran unseen by the host", false),
            (self.filtered, "--kernel kept only some launches", false),
        ]
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, reason, hides_failures)| Caveat::new(source, reason, hides_failures))
    }
}
