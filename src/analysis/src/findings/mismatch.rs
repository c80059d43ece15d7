//! What a finding about collectives adds for programs.

use cudatrace_trace::event::{CommunicatorId, ElementType, GraphPlace, LaunchSet, Operation, Reduction};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Mismatch {
    pub problem: Problem,
    pub communicator: CommunicatorId,
    /// `None` for a call that makes a communicator.
    pub sequence: Option<u64>,
    /// Of `operation`, `count`, `dtype`, `reduction` and `root`, those that differ.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differs_in: Vec<&'static str>,
    /// Empty where nothing shows which side is wrong.
    pub odd_ranks: Vec<u32>,
    pub sides: Vec<Side>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Differs,
    NeverEntered,
    /// Ranks come to the same calls in orders that do not fit.
    Order,
}

/// Ranks that made one call, and the first of them's.
#[derive(Clone, Debug, Serialize)]
pub struct Side {
    pub ranks: Vec<u32>,
    pub communicator: CommunicatorId,
    pub sequence: Option<u64>,
    pub operation: Operation,
    pub count: u64,
    pub dtype: ElementType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reduction: Option<Reduction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<i32>,
    pub launches: LaunchSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<GraphPlace>,
    pub time_ns: u64,
    pub call_site: Option<String>,
}
