//! An answer and its findings. The field names are those of the JSON form, and all text is
//! raw until [`Answer::to_text`] escapes it.

use std::sync::Arc;

use cudatrace_trace::event::{CommandEnd, Fault, LaunchId, Process};
use cudatrace_trace::read::{Source, Trace};
use serde::{Serialize, Serializer};

use super::mismatch::Mismatch;
use super::nan::NanFacts;
use super::suspect::Suspect;
use crate::model::{Gaps, State, TraceGaps};
use crate::stacks::Site;

/// A finding lists no more launches than this. A GPU's queue holds about a quarter as many.
pub(crate) const MAX_LAUNCHES: usize = 4096;
/// Of one sort that `check` finds in one process.
pub(crate) const MAX_FINDINGS: usize = 1000;

#[derive(Debug, Serialize)]
pub struct Answer {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// What the trace cannot tell.
    pub caveats: Vec<Caveat>,
    /// The command that takes a snapshot of the launch that is blamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_command: Option<String>,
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
    /// The trace is too empty or lossy to say, or the job failed for no reason that it shows.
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
    OutOfMemory,
    /// A failed call that its caller survived.
    RecoveredCall,
    Unfinished,
    /// A live process has gone quiet.
    Stalled,
    /// The command failed or was killed, and no failure of CUDA's explains it.
    JobFailed,
    /// The launch that first wrote NaN, or the copy that brought it.
    FirstNan,
    /// Ranks disagree about a collective: in what they called, in whether they did, or in its order.
    CollectiveMismatch,
    FreedPointer,
    UnknownPointer,
    CopyOverrun,
    EscapedCapture,
    FreedTensor,
    Race,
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
    /// Lines that bear the reason out, such as who holds the memory.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    /// Of the call that failed or is stuck.
    #[serde(rename = "call_site", skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    /// The first few of `launches`, described.
    pub suspects: Vec<Suspect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandEnd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nan: Option<NanFacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<Mismatch>,
    /// Where each process of a job that hangs or has failed was last seen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_calls: Vec<LastCall>,
    /// Further facts, and what to try next.
    pub notes: Vec<String>,
    /// A healthy run can show it too, so it does not decide the verdict.
    #[serde(skip)]
    pub may_be_harmless: bool,
    /// The kernel or the call of NCCL's that it is stuck or failed in. The cause is then likelier in another process.
    #[serde(skip)]
    pub collective: Option<String>,
    /// An earlier finding is its cause, and says so.
    #[serde(skip)]
    pub is_consequence: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct LastCall {
    #[serde(flatten)]
    pub owner: Owner,
    pub state: State,
    /// `None` if the process made no call.
    pub api: Option<String>,
    pub returned: bool,
    /// When it returned, or else began.
    pub time_ns: u64,
    /// Of the last call that was made from the user's code.
    pub call_site: Option<String>,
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
            evidence: Vec::new(),
            site: None,
            suspects: Vec::new(),
            fault: None,
            command: None,
            nan: None,
            mismatch: None,
            last_calls: Vec::new(),
            notes: Vec::new(),
            may_be_harmless: false,
            collective: None,
            is_consequence: false,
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
    /// It is about the whole job, and its owner is only the first process.
    #[serde(skip)]
    pub is_of_job: bool,
}

impl Caveat {
    pub(crate) fn new(source: &Source, reason: impl Into<String>, hides_failures: bool) -> Self {
        Self { owner: Owner(source.process.clone()), reason: reason.into(), hides_failures, is_of_job: false }
    }

    /// That a job's trace lacks some ranks, any of which may be the one that failed.
    pub(crate) fn of_missing_ranks(trace: &Trace) -> Option<Self> {
        Some(Self {
            is_of_job: true,
            ..Self::new(trace.sources.first()?, TraceGaps::new(trace).missing_ranks_text()?, true)
        })
    }

    /// One for each thing that a process's trace lacks.
    pub(crate) fn of_gaps(source: &Source, gaps: &Gaps) -> Vec<Self> {
        [
            (gaps.may_lack_anything(), "part of the trace is missing", true),
            (gaps.evicted.is_some(), "--keep dropped the start of the run", true),
            (gaps.unseen, "some kernels ran unseen by the host", false),
            (gaps.filter.is_some(), "--kernel kept only some launches", false),
        ]
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, reason, hides_failures)| Self::new(source, reason, hides_failures))
        .collect()
    }
}
