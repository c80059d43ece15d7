//! The process that `why` is asked about, with all that is known of it.

use cudatrace_trace::event::{Fault, Marks};
use cudatrace_trace::read::Source;
use cudatrace_trace::text::Elapsed;

use crate::findings::{Finding, Kind};
use crate::model::{ProcessModel, UnsuccessfulCall};
use crate::pass::Pass;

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
    /// As it stands after the last event.
    pub model: ProcessModel,
}

impl Query<'_> {
    /// A finding that begins with a call's error.
    pub fn finding(&self, kind: Kind, call: &UnsuccessfulCall) -> Finding {
        let (error, api, time) = (call.error(), &call.api, Elapsed(call.returned_ns));
        let summary = format!("{error}, first returned by {api} at {time}");
        Finding {
            error: Some(error.into_owned()),
            api: Some(api.to_string()),
            ..Finding::new(kind, &self.source.process, call.returned_ns, summary)
        }
    }
}

/// A finding, and whether the flags that narrow the trace keep it.
pub type Selected = (Finding, bool);
