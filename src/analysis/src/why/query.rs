//! The process that `why` is asked about, with all that is known of it.

use cudatrace_trace::event::{Fault, Marks};
use cudatrace_trace::read::Source;
use cudatrace_trace::text::Elapsed;

use crate::activity::Activity;
use crate::findings::{Detail, Finding, Kind};
use crate::model::{ProcessModel, UnsuccessfulCall};
use crate::pass::Pass;
use crate::stacks::Symbolizer;

/// What is known of a process from outside its trace.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// If the process is alive, when that was seen, which was before its trace is read.
    pub running_at_unix_ns: Option<u64>,
    /// These two stand in for notes that the trace does not hold yet.
    pub marks: Option<Marks>,
    pub fault: Option<Fault>,
    /// Of a running process, the streams whose marks moved while they were watched.
    pub moving_streams: Vec<u32>,
    /// What could not be read, and why.
    pub problems: Vec<String>,
}

pub struct Query<'a> {
    pub source: &'a Source,
    pub pass: Pass<'a>,
    /// Of `source` in the trace.
    pub index: usize,
    pub evidence: &'a Evidence,
    pub detail: Detail,
    /// As it stands after the last event.
    pub model: ProcessModel,
    pub activity: Activity,
}

impl Query<'_> {
    /// A finding that begins with a call's error.
    pub fn opening(&self, kind: Kind, call: &UnsuccessfulCall) -> Finding {
        let (error, api, time) = (call.error(), &call.api, Elapsed(call.returned_ns));
        let summary = format!("{error}, first returned by {api} at {time}");
        Finding {
            error: Some(error.into_owned()),
            api: Some(api.to_string()),
            ..Finding::new(kind, &self.source.process, call.returned_ns, summary)
        }
    }

    /// The same for the model's fault, with the line of its call.
    pub fn finding(&self, kind: Kind, call: &UnsuccessfulCall, symbolizer: &mut Symbolizer) -> Finding {
        let site = self.activity.stack_of(call).and_then(|stack| symbolizer.site(stack));
        Finding { site, ..self.opening(kind, call) }
    }

    /// On the process's own clock.
    pub fn since_start(&self, unix_ns: u64) -> u64 {
        unix_ns.saturating_sub(self.source.process.start_unix_ns)
    }

    /// When a live process was looked at, or when the command of a dead one ended.
    pub fn now_ns(&self) -> Option<u64> {
        let ended = self.model.command_end.map(|end| end.unix_ns);
        self.evidence.running_at_unix_ns.or(ended).map(|unix_ns| self.since_start(unix_ns))
    }

    /// Advises the flag that would serve some aim, and `--stacks` if it was off.
    pub fn record_again(&self, wanted: Option<(&str, &str)>) -> Option<String> {
        Some(match (wanted, self.source.process.modes.stacks) {
            (Some((aim, flag)), true) => format!("{aim}, record again with {flag}"),
            (Some((aim, flag)), false) => format!("{aim}, record again with {flag}; --stacks adds your lines"),
            (None, false) => "to get your line, record again with --stacks".to_owned(),
            (None, true) => return None,
        })
    }
}

/// A finding, and whether the flags that narrow the trace keep it.
pub type Selected = (Finding, bool);
