//! What a comparison of ranks holds. The field names are those of `diff --ranks --json`.

use cudatrace_trace::event::LaunchId;
use serde::Serialize;

use super::calls::Calls;
use super::profile::{Activity, Level, ShownLaunch};
use crate::diff::verdict::{Caveat, Verdict};

#[derive(Debug, Serialize)]
pub struct RankDiff {
    pub verdict: Verdict,
    pub(super) caveats: Vec<Caveat>,
    pub(super) compared: Level,
    /// Why the first group is taken to be right. `None` where nothing shows that any group is.
    pub(super) reference_by: Option<Reference>,
    /// The one that the others are held against comes first.
    pub(super) groups: Vec<Group>,
    pub(super) changes: Vec<RankChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) collectives: Option<Calls>,
    /// Every rank reached exit and their collectives agree, so it is no fault that they launched different kernels.
    #[serde(skip)]
    pub(super) has_roles: bool,
    /// The flags that narrowed the trace.
    #[serde(skip)]
    pub(super) narrowing: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reference {
    /// No other group is as large.
    Majority,
    /// One other is, and where they part this one did what it had done before, and the other did not.
    Precedent,
}

#[derive(Debug, Serialize)]
pub(super) struct Group {
    pub(super) ranks: Vec<u32>,
    /// The rest describes its first rank.
    pub(super) process: String,
    pub(super) launches: u64,
    pub(super) divergence: Option<GroupDivergence>,
    pub(super) last_launches: Vec<ShownLaunch>,
    pub(super) states: Vec<RankState>,
    #[serde(skip)]
    pub(super) last_id: LaunchId,
    #[serde(skip)]
    pub(super) cut: LaunchId,
    /// Some of its ranks are alive.
    #[serde(skip)]
    pub(super) is_running: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum DivergenceKind {
    Differs,
    Stops,
    Continues,
}

#[derive(Debug, Serialize)]
pub(super) struct GroupDivergence {
    pub(super) kind: DivergenceKind,
    pub(super) launch: Option<ShownLaunch>,
    /// The first group's launch at that place.
    pub(super) expected: Option<ShownLaunch>,
}

#[derive(Debug, Serialize)]
pub(super) struct RankState {
    pub(super) ranks: Vec<u32>,
    pub(super) state: &'static str,
    pub(super) call: Option<String>,
    #[serde(skip)]
    pub(super) what: Activity,
}

/// A group's divergence, in the form that `diff A B` gives its changes.
#[derive(Debug, Serialize)]
pub(super) struct RankChange {
    pub(super) kind: DivergenceKind,
    pub(super) name: Option<String>,
    pub(super) count: usize,
    pub(super) ranks: Vec<u32>,
}

impl Group {
    pub fn change(&self) -> Option<RankChange> {
        let divergence = self.divergence.as_ref()?;
        let launch = divergence.launch.as_ref().or(divergence.expected.as_ref());
        let name = launch.and_then(|launch| launch.kernel.name.clone());
        Some(RankChange { kind: divergence.kind, name, count: self.ranks.len(), ranks: self.ranks.clone() })
    }
}
